"""Texture filtering, against a NumPy sampler written from OpenGL's rules."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import ti_render as tr
from tests.support.scenes import (
    compute_pixel_centers,
    decode_srgb,
    make_diffuse_mesh,
    make_directional_light,
    make_front_camera,
    make_pinhole_camera,
    make_quad,
    make_scene,
    make_square,
    make_unlit_mesh,
    render_frame,
)

FILTERS = ("nearest", "bilinear", "trilinear", "anisotropic")
WRAPS = ("repeat", "clamp", "mirror", ("repeat", "clamp"), ("mirror", "repeat"))
SHAPES = ((16, 16), (7, 13), (1, 9), (10, 1), (1, 1), (3, 100))
CHECKER = (np.indices((256, 256)).sum(axis=0) % 2 * 255).astype(np.uint8)
TOLERANCE = 0.008  # blend weights have 8 bits, and texels 10 or 11


def wrap_index(index, count, mode):
    if mode == "mirror":
        index = index % (2 * count)
        return np.minimum(index, 2 * count - 1 - index)
    return index % count if mode == "repeat" else np.clip(index, 0, count - 1)


def fetch_texel(image, column, row, wrap):
    u, v = (wrap, wrap) if isinstance(wrap, str) else wrap
    return image[wrap_index(row, image.shape[0], v), wrap_index(column, image.shape[1], u)]


def sample_bilinear(image, uv, wrap):
    position = uv * image.shape[1::-1] - 0.5
    first, fraction = np.floor(position).astype(int), position % 1
    return sum(
        fetch_texel(image, first[..., 0] + x, first[..., 1] + y, wrap)
        * np.where((x, y), fraction, 1 - fraction).prod(axis=-1, keepdims=True)
        for x, y in np.ndindex(2, 2)
    )


def build_mip_chain(image):
    """Each level halves the previous size, rounded down, with an area-weighted box filter."""
    levels = [image]
    while max(image.shape[:2]) > 1:
        for axis in (0, 1):
            old, new = image.shape[axis], max(image.shape[axis] // 2, 1)
            fine = np.repeat(np.moveaxis(image, axis, 0), new, axis=0)
            image = np.moveaxis(fine.reshape(new, old, *fine.shape[1:]).mean(axis=1), 0, axis)
        levels.append(image)
    return levels


def sample_trilinear(image, uv, uv_dx, uv_dy, wrap):
    levels, size = build_mip_chain(image), image.shape[1::-1]
    footprint = np.maximum(
        *(np.linalg.norm(d * size, axis=-1, keepdims=True) for d in (uv_dx, uv_dy))
    )
    level = np.clip(np.log2(footprint), 0, len(levels) - 1)
    return sum(
        sample_bilinear(each, uv, wrap) * np.maximum(1 - np.abs(level - index), 0)
        for index, each in enumerate(levels)
    )


def render_with_uv_map(texture, uv_from_xy, offset=(0.4137, 0.5219), size=(40, 40)):
    """Return a square's radiance under a linear UV map, each pixel's UV, and the two UV
    derivatives."""
    matrix = np.array(uv_from_xy, float)
    square = make_square()
    square.uvs = square.positions[:, :2] @ matrix.T + offset
    radiance = render_frame(
        make_scene(make_unlit_mesh(square, texture=texture)), make_front_camera(), size
    ).radiance
    return (
        radiance,
        compute_pixel_centers(size)[..., :2] @ matrix.T + offset,
        *(matrix.T * 2 / size[1]),
    )


def render_texture(texture, size, **options):
    return render_frame(
        make_scene(make_unlit_mesh(make_square(), texture=texture)),
        make_front_camera(),
        size,
        **options,
    )


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("msaa", [1, 4])
def test_every_srgb_byte_round_trips(rng, filter, msaa):
    pixels = np.stack([rng.permutation(256) for _ in range(3)], axis=-1).astype(np.uint8)
    pixels = pixels.reshape(16, 16, 3)
    frame = render_texture(tr.Texture(pixels, filter), (16, 16), msaa=msaa)
    assert_array_equal(frame.color[..., :3], pixels)


@pytest.mark.parametrize("wrap", WRAPS, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_nearest_and_bilinear_match_reference(rng, shape, wrap):
    pixels, matrix = rng.integers(0, 256, (*shape, 3), np.uint8), [[1.7, 0.4], [-0.3, -1.9]]
    radiance, uv, _, _ = render_with_uv_map(tr.Texture(pixels, "bilinear", wrap), matrix)
    assert_allclose(radiance, sample_bilinear(decode_srgb(pixels), uv, wrap), atol=TOLERANCE)

    radiance, *_ = render_with_uv_map(tr.Texture(pixels, "nearest", wrap), matrix)
    position = uv * shape[::-1]
    # Not on a texel boundary.
    is_unambiguous = (np.abs(position - np.rint(position)) > 1 / 256).all(axis=-1)
    expected = fetch_texel(
        decode_srgb(pixels), *np.moveaxis(np.floor(position).astype(int), -1, 0), wrap
    )
    assert_allclose(radiance[is_unambiguous], expected[is_unambiguous], atol=1.1e-3)


@pytest.mark.parametrize(("zoom", "expected_filter"), [(0.2, "nearest"), (20, "trilinear")])
def test_nearest_mipmap_uses_mip_levels_only_when_minified(rng, zoom, expected_filter):
    pixels = rng.integers(0, 256, (16, 16, 3), np.uint8)
    actual, expected = (
        render_with_uv_map(tr.Texture(pixels, name), np.eye(2) * zoom)[0]
        for name in ("nearest_mipmap", expected_filter)
    )
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("wrap", WRAPS, ids=str)
@pytest.mark.parametrize("shape", [*SHAPES, (37, 50), (255, 129)], ids=str)
def test_trilinear_matches_reference_at_every_mip_level(rng, shape, wrap):
    pixels = rng.random((*shape, 3)) * np.linspace(0.1, 1, shape[1])[:, None]
    for zoom in (0.1, 0.7, 1.9, 4.3, 11, 60):
        radiance, *lookup = render_with_uv_map(
            tr.Texture(pixels, wrap=wrap), np.array([[1, 0.3], [0.2, -0.8]]) * zoom
        )
        assert_allclose(
            radiance, sample_trilinear(pixels, *lookup, wrap), atol=TOLERANCE, err_msg=zoom
        )


def render_floor(texture, repeats):
    """Render the floor y = 1 with uv = (x, z) * `repeats` at 64x48. It covers rows 27 onwards."""
    corners = np.array([(-40, 1, -5), (40, 1, -5), (40, 1, 40), (-40, 1, 40)])
    floor = make_quad(corners, uvs=corners[:, ::2] * repeats)
    return render_frame(
        make_scene(make_unlit_mesh(floor, texture=texture)), make_pinhole_camera(), (64, 48)
    ).radiance[27:]


def compute_floor_uv(repeats, right=0.0, down=0.0):
    rows, columns = np.mgrid[27:48, :64]
    z = 50 / (rows + down - 23.5)
    return np.stack([(columns + right - 31.5) / 50 * z, z], axis=-1) * repeats


def test_mip_selection_matches_reference_under_perspective(rng):
    pixels, uv, step = rng.random((32, 32, 3)), compute_floor_uv(0.3), 1e-6
    dx = (compute_floor_uv(0.3, right=step) - uv) / step
    dy = (compute_floor_uv(0.3, down=step) - uv) / step
    expected = sample_trilinear(pixels, uv, dx, dy, "repeat")
    assert_allclose(render_floor(tr.Texture(pixels), 0.3), expected, atol=TOLERANCE)


def test_anisotropic_is_more_accurate_than_trilinear_at_grazing_angles():
    stripes = np.tile((np.arange(64) // 8 % 2.0)[None, :, None], (64, 1, 3))
    subpixel_offsets = (np.arange(12) + 0.5) / 12 - 0.5
    ground_truth = np.mean(
        [
            sample_bilinear(stripes, compute_floor_uv(0.4, x, y), "repeat")
            for x in subpixel_offsets
            for y in subpixel_offsets
        ],
        axis=0,
    )
    blurred, sharp = (render_floor(tr.Texture(stripes, name), 0.4) for name in FILTERS[2:])
    assert np.abs(sharp - ground_truth).mean() < 0.6 * np.abs(blurred - ground_truth).mean()
    assert sharp.std() > blurred.std()


@pytest.mark.parametrize("is_transposed", [False, True])
def test_anisotropic_preserves_detail_along_the_minor_axis(is_transposed):
    stripes = np.tile(np.arange(40) % 2.0, (320, 1))
    pixels = stripes.T if is_transposed else stripes
    expected = pixels[:40, :40]
    sharp = render_texture(tr.Texture(pixels, "anisotropic"), (40, 40)).radiance[..., 0]
    assert_allclose(sharp, expected, atol=TOLERANCE)
    assert_allclose(render_texture(tr.Texture(pixels), (40, 40)).radiance, 0.5, atol=TOLERANCE)


@pytest.mark.parametrize("filter", FILTERS[2:])
def test_a_distant_checker_is_flat_grey(filter):
    scene = make_scene(make_unlit_mesh(make_square(), texture=tr.Texture(CHECKER, filter)))
    for eye in ((0, 0, 4), (3, 1, 5), (0.3, -4, 1)):
        color = tr.render(scene, tr.Camera.perspective(eye), size=(48, 48)).color
        assert set(np.unique(color[color[..., 3] > 0, :3])) == {188}


@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)], ids=str)
@pytest.mark.parametrize("kind", ["uint8", "uint16", "float16", "float64"])
def test_pixel_formats(rng, kind, channels):
    srgb = rng.integers(0, 256, (6, 6, *channels))
    if channels in ((2,), (4,)):
        srgb[..., -1] = 255
    pixels = {"uint8": srgb, "uint16": srgb * 257}.get(kind, decode_srgb(srgb)).astype(kind)
    linear = decode_srgb(srgb).reshape(6, 6, -1)
    expected = linear[..., :3] if linear.shape[2] >= 3 else linear[..., [0, 0, 0]]
    assert_allclose(render_texture(pixels, (6, 6)).radiance, expected, atol=1.5e-3)


def test_float_textures_may_be_black_or_brighter_than_one(rng):
    pixels = rng.uniform(1, 8, (4, 4, 3))
    assert_allclose(render_texture(pixels, (4, 4)).radiance, pixels, rtol=4e-3)
    assert not render_texture(0 * pixels, (4, 4)).radiance.any()


def test_hdr_outlier_does_not_reduce_the_precision_of_other_texels():
    pixels = np.linspace(0.02, 1, 48).reshape(4, 4, 3)
    pixels[0, 0] = 10_000  # a light source in an HDR photograph
    assert_allclose(render_texture(pixels, (4, 4)).radiance, pixels, rtol=0.02)


def test_array_image_and_file_sources_are_equivalent(rng, tmp_path):
    pixels = rng.integers(0, 256, (5, 5, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    sources = [np.asfortranarray(pixels), Image.fromarray(pixels), tmp_path / "a.png"]
    for source in sources:
        assert_array_equal(render_texture(source, (5, 5)).color[..., :3], pixels)


@pytest.mark.parametrize("shading", ["phong", "gouraud", "flat"])
def test_texture_colour_and_vertex_colours_multiply(rng, shading):
    pixels, square = rng.random((8, 8, 3)), make_square(colors=np.tile((1, 0.5, 0.25), (4, 1)))
    scene = make_scene(
        make_diffuse_mesh(square, 0.5, texture=pixels, shading=shading),
        make_directional_light((0, 3, -4)),
    )
    expected = pixels * (1, 0.5, 0.25) * 0.5 * 0.8
    assert_allclose(render_frame(scene, make_front_camera(), (8, 8)).radiance, expected, atol=1e-3)


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("uv_scale", [0, 1e6, 1e18, 1e29])
def test_collapsed_and_enormous_uvs_stay_within_the_texture(rng, filter, uv_scale):
    texture = tr.Texture(rng.uniform(0.4, 0.6, (9, 5)), filter)
    radiance, *_ = render_with_uv_map(texture, np.array([[1, 0.3], [0.2, -0.8]]) * uv_scale)
    assert 0.39 < radiance.min() <= radiance.max() < 0.61
