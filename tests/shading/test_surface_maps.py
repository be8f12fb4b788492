"""Every texture slot: its channel, its colour space and its coordinates; normal and bump maps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ti_render as tr
from tests.support.scenes import (
    compute_pixel_centers,
    decode_srgb,
    make_diffuse_mesh,
    make_directional_light,
    make_scene,
    make_square,
    make_unlit_mesh,
    normalize,
    render_radiance,
)

TEXEL = np.uint8([60, 120, 200, 90])
R, G, B, A = TEXEL / 255
RGB = decode_srgb(TEXEL[:3])
SLOTS = {
    **{"color": RGB, "emission": RGB, "specular_color": RGB, "sheen": RGB},
    **{"metallic": B, "roughness": G, "specular": A, "transmission": R, "thickness": G},
    **{"clearcoat": R, "clearcoat_roughness": G, "sheen_roughness": A},
}
FACTORS = {**dict.fromkeys(SLOTS, 0.7), "attenuation_color": 0.3, "attenuation_distance": 1}
TILTED = normalize([0.4, -0.25, 1])


def render_material(material):
    light = tr.PointLight((0.5, 0.5, 1), shadows=False)
    scene = make_scene(tr.Mesh(make_square(), material), light, ambient=0.3, background=0.8)
    return render_radiance(scene, camera=tr.Camera.perspective((0, -1, 1)))


def make_equivalent_materials(names):
    """Return one material with textures in the slots `names`, and one with the equivalent
    factors."""
    texture = tr.Texture([[TEXEL]])
    slots = {"texture" if name == "color" else f"{name}_texture": texture for name in names}
    factors = {**FACTORS, **{name: 0.7 * SLOTS[name] for name in names}}
    return tr.PBRMaterial(**FACTORS, **slots, alpha_mode="opaque"), tr.PBRMaterial(**factors)


@pytest.mark.parametrize("names", [*([name] for name in SLOTS), list(SLOTS)], ids=" ".join)
def test_texture_multiplies_its_factor_by_the_gltf_channel(names):
    actual, expected = map(render_material, make_equivalent_materials(names))
    effect = abs(expected - render_material(tr.PBRMaterial(**FACTORS))).max()
    assert effect > 1e-3
    assert_allclose(actual, expected, atol=effect / 30)


def test_phong_specular_and_emission_textures_are_srgb():
    texel = [[TEXEL]]
    textured_material = tr.PhongMaterial(
        specular=1, emission=1, specular_texture=texel, emission_texture=texel
    )
    assert_allclose(
        render_material(textured_material),
        render_material(tr.PhongMaterial(specular=RGB, emission=RGB)),
        0.01,
    )


@pytest.mark.parametrize("strength", [1, 0.5])
def test_occlusion_map_scales_ambient_but_not_direct_light(strength):
    mesh = make_diffuse_mesh(
        make_square(), occlusion_texture=[[TEXEL]], occlusion_strength=strength
    )
    assert_allclose(
        render_radiance(make_scene(mesh, make_directional_light(), ambient=1)),
        2 + strength * (R - 1),
        atol=2e-3,
    )


def test_each_texture_has_its_own_uv_set_and_transform(rng):
    first, second = rng.random((2, 4, 4, 3))
    square = make_square(uvs2=make_square().uvs[:, ::-1])
    color = tr.Texture(first, "nearest", transform=[(0, 1, 0.25), (-1, 0, 1)])
    mesh = make_diffuse_mesh(square, texture=color, emission=1)
    mesh.material.emission_texture = tr.Texture(second, "nearest", uv_set=1)
    rows, columns = np.mgrid[:4, :4]
    expected = first[3 - columns, (rows + 1) % 4] + second[columns, rows]
    assert_allclose(render_radiance(make_scene(mesh, ambient=1), (4, 4)), expected, atol=3e-3)


def test_minifying_uv_transform_selects_a_coarser_mip_level():
    checker = tr.Texture(np.indices((8, 8)).sum(axis=0) % 2.0, transform=np.diag([9.3, 9.3, 1]))
    assert_allclose(
        render_radiance(make_scene(make_unlit_mesh(make_square(), texture=checker))), 0.5, atol=0.01
    )


def render_normals(mesh, side_sign=1, **transform):
    """Recover shading normals from three directional lights, one per colour channel."""
    scene = tr.Scene()
    light_directions = normalize([(1, 0, 2), (-1, 1, 2), (-1, -1, 2)]) * (1, 1, side_sign)
    scene.add(mesh, **transform)
    for direction, color in zip(light_directions, np.eye(3), strict=True):
        scene.add(make_directional_light(-direction, color=color))
    camera = tr.Camera.orthographic((0, 0, 5 * side_sign), height=2)
    return render_radiance(scene, (16, 16), camera) @ np.linalg.inv(light_directions).T


def make_normal_mapped_mesh(geometry, **options):
    return make_diffuse_mesh(geometry, normal_texture=tr.Texture([[TILTED / 2 + 0.5]]), **options)


@pytest.mark.parametrize("has_tangents", [True, False])
@pytest.mark.parametrize("mirror", [(1, 1, 1), (-1, 1, 1), (1, -1, 1), (-1, -1, 1)], ids=str)
def test_a_normal_map_mirrors_with_its_uvs_and_with_its_node(has_tangents, mirror):
    plain, flipped = make_square(), make_square(uvs=make_square().uvs * mirror[:2])
    if has_tangents:
        plain.tangents = np.tile([1, 0, 0, 1], (4, 1))
        flipped.tangents = np.tile([mirror[0], 0, 0, mirror[0] * mirror[1]], (4, 1))
    for actual in (
        render_normals(make_normal_mapped_mesh(flipped)),
        render_normals(make_normal_mapped_mesh(plain), scale=mirror),
    ):
        assert_allclose(actual - TILTED * mirror, 0, atol=3e-3)


@pytest.mark.parametrize("tangents", [None, np.tile([1, 0, 0, 1], (4, 1))])
def test_the_back_of_a_normal_mapped_surface_has_the_opposite_normal(tangents):
    assert_allclose(
        render_normals(make_normal_mapped_mesh(make_square(tangents=tangents)), -1) + TILTED,
        0,
        atol=3e-3,
    )


def test_normal_map_uses_supplied_tangents_and_normal_scale():
    actual = render_normals(
        make_normal_mapped_mesh(
            make_square(tangents=np.tile([0, 1, 0, 1], (4, 1))), normal_scale=0.5
        )
    )
    assert_allclose(actual - normalize([-TILTED[1] / 2, TILTED[0] / 2, TILTED[2]]), 0, atol=3e-3)


def test_generated_tangents_follow_the_textures_transform():
    mesh = make_normal_mapped_mesh(make_square())
    mesh.material.normal_texture.transform = [(0, -1, 0), (1, 0, 0)]  # u runs up, and v right
    assert_allclose(render_normals(mesh) - [-TILTED[1], TILTED[0], TILTED[2]], 0, atol=3e-3)


def test_a_normal_map_on_collapsed_uvs_stays_finite():
    assert np.isfinite(
        render_normals(make_normal_mapped_mesh(make_square(uvs=np.zeros((4, 2)))))
    ).all()


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("scale", [1, 1.5])
def test_a_bump_map_tilts_by_its_slope(scale, side):
    x, y, _ = np.moveaxis(compute_pixel_centers((32, 32)), -1, 0)
    mesh = make_diffuse_mesh(make_square(), bump_texture=0.5 + 0.3 * x - 0.15 * y, bump_height=0.8)
    actual = render_normals(mesh, side, scale=scale)[3:-3, 3:-3]
    assert_allclose(actual - side * normalize([-0.24, 0.12, 1]), 0, atol=0.01)


def test_clearcoat_normal_is_independent_of_the_base_normal():
    def render_clearcoat(geometry, **options):
        options |= {"specular": 0, "clearcoat": 1, "clearcoat_roughness": 0.5}
        mesh = tr.Mesh(geometry, tr.PBRMaterial(0, **options))
        return render_radiance(make_scene(mesh, make_directional_light((-1, 0.5, -1))))

    texel, tilted_square = [[TILTED / 2 + 0.5]], make_square(normals=np.tile(TILTED, (4, 1)))
    assert_allclose(
        render_clearcoat(make_square(), clearcoat_normal_texture=texel),
        render_clearcoat(tilted_square),
        rtol=0.02,
    )
    assert_allclose(
        render_clearcoat(make_square(), normal_texture=texel),
        render_clearcoat(make_square()),
        rtol=1e-4,
    )
