"""Small scenes, cameras and comparisons that several test files share."""

import numpy as np

import ti_render as tr

GEOMETRIC_AOVS = ("depth", "distance", "label", "instance", "triangle", "barycentric")
ALL_OUTPUTS = ("color", "radiance", *GEOMETRIC_AOVS)
SQUARE_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)], float)
RED, GREEN, BLUE = np.eye(3)


def make_pinhole_camera(**options):
    """A 640x480 pinhole at the origin that looks along +Z, with y downwards."""
    K = [[500, 0, 319.5], [0, 500, 239.5], [0, 0, 1]]
    return tr.Camera.from_opencv(K, size=(640, 480), **options)


def make_front_camera(height=2.0, **options):
    """An orthographic camera along -Z. `make_square()` exactly fills its square image."""
    return tr.Camera.orthographic((0, 0, 5), height=height, **options)


def make_quad(corners, **attributes):
    return tr.Geometry(corners, [(0, 1, 2), (0, 2, 3)], **attributes)


def make_square(half_size=1.0, z=0.0, **attributes):
    """A square that faces +Z, with UVs that show a texture upright."""
    attributes.setdefault("uvs", SQUARE_CORNERS * (0.5, -0.5) + 0.5)
    return make_quad(np.column_stack([SQUARE_CORNERS * half_size, np.full(4, z)]), **attributes)


def make_triangle_soup(corners, **attributes):
    """Triangles that share no vertices, from Tx3x3 corners."""
    positions = np.reshape(corners, (-1, 3))
    return tr.Geometry(positions, np.arange(len(positions)).reshape(-1, 3), **attributes)


def make_unlit_mesh(geometry, color=1.0, texture=None, **options):
    return tr.Mesh(geometry, tr.UnlitMaterial(color, texture, **options))


def make_diffuse_mesh(geometry, color=1.0, **options):
    return tr.Mesh(geometry, tr.PhongMaterial(color, specular=0, **options))


def make_directional_light(direction=(0, 0, -1), **options):
    return tr.DirectionalLight(direction, shadows=False, **options)


def make_scene(*scene_objects, **options):
    scene = tr.Scene(**options)
    for scene_object in scene_objects:
        scene.add(scene_object)
    return scene


def render_frame(scene, camera=None, size=None, msaa=1, ssaa=1, **options):
    """A frame with every output, by default with one sample at each pixel's centre."""
    method = tr.Raster(msaa, ssaa)
    return tr.render(scene, camera, size=size, method=method, outputs=ALL_OUTPUTS, **options)


def normalize(vectors):
    vectors = np.asarray(vectors, float)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def compute_pixel_centers(size, height=2.0):
    """HxWx3: each pixel centre of `make_front_camera(height)`, on the plane z = 0."""
    rows, columns = np.mgrid[: size[1], : size[0]] + 0.5
    x, y = columns - size[0] / 2, size[1] / 2 - rows
    return np.stack([x, y, 0 * x], axis=-1) * height / size[1]


def interpolate_vertex_values(frame, geometry, values):
    """Per-vertex values at each pixel of a frame that shows only `geometry`."""
    corners = np.asarray(values, float)[geometry.triangles[frame.triangle]]
    return np.einsum("hwc,hwcn->hwn", frame.barycentric, corners)


def encode_srgb(linear):
    """Encode by IEC 61966-2-1 to the range [0, 255], without rounding."""
    linear = np.clip(linear, 0, 1)
    return 255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def decode_srgb(srgb):
    encoded = np.asarray(srgb) / 255
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def assert_frames_equal(frame, expected):
    for name in frame.outputs:
        np.testing.assert_array_equal(frame[name], expected[name], err_msg=name)


def assert_frames_close(frame, expected, max_mismatch_fraction=0.002):
    """Allow rounding errors: `max_mismatch_fraction` of pixels may show another triangle."""
    is_same_triangle = (frame["instance"] == expected["instance"]) & (
        frame["triangle"] == expected["triangle"]
    )
    assert 1 - is_same_triangle.mean() <= max_mismatch_fraction
    np.testing.assert_allclose(
        frame["depth"][is_same_triangle], expected["depth"][is_same_triangle], rtol=1e-3
    )
    difference = np.abs(frame["color"].astype(int) - expected["color"]).max(axis=-1)
    assert (difference > 1).mean() <= 2 * max_mismatch_fraction


def make_phong_scene(seed=0):
    """Phong and unlit materials, every filter and light type, tiny and clipped triangles."""
    rng = np.random.default_rng(seed)

    def make_noise_texture(filter, wrap):
        return tr.Texture(rng.integers(0, 256, (13, 22, 3), np.uint8), filter, wrap)

    scene = tr.Scene(ambient=0.05)
    floor = tr.shapes.plane(60)
    floor.uvs = floor.uvs * 5
    scene.add(
        make_diffuse_mesh(floor, texture=make_noise_texture("anisotropic", "repeat")),
        position=(0, -1, 0),
        label=1,
    )
    materials = [
        tr.PhongMaterial(0.8, make_noise_texture("trilinear", "mirror"), specular=0.2),
        tr.PhongMaterial("#3070d0", shading="flat", double_sided=False),
        tr.PhongMaterial(0.7, make_noise_texture("bilinear", "clamp"), shading="gouraud"),
        tr.PhongMaterial(0.3, highlight="phong", specular=0.3, emission=(0.1, 0, 0)),
        tr.UnlitMaterial(texture=make_noise_texture("nearest", "repeat")),
    ]
    shapes = tr.shapes.sphere(0.7, 96), tr.shapes.box(), tr.shapes.torus(0.6, 0.2, 16, 8)
    for index in range(10):
        scene.add(
            tr.Mesh(shapes[index % 3], materials[index % 5]),
            position=rng.uniform(-1, 1, 3) * (2.5, 0.8, 2),
            rotation=tr.rotation(rng.normal(size=3), rng.uniform(0, 360)),
            scale=rng.uniform(0.6, 1.3, 3) * (-1 if index % 4 == 0 else 1),
            label=index + 2,
        )
    small_triangles = rng.uniform(-2, 2, (300, 1, 3)) + rng.normal(0, 0.08, (300, 3, 3))
    scene.add(make_triangle_soup(small_triangles, colors=rng.random((900, 3))), label=99)
    scene.add(make_directional_light((1, -2, -1), intensity=1.5))
    scene.add(tr.PointLight((2, 3, 3), intensity=15, color=(1, 0.7, 0.4), shadows=False))
    scene.add(tr.SpotLight((-2, 4, 1), (0.3, -1, 0), intensity=20, shadows=False))
    scene.cameras.append(tr.Camera.perspective((0.5, 1.2, 5), fov=55))
    return scene


def make_pbr_mesh(geometry, color=1.0, **options):
    return tr.Mesh(geometry, tr.PBRMaterial(color, **options))


def render_radiance(scene, size=(8, 8), camera=None, **method):
    """Rasterize HxWx3 radiance, by default from the front with one sample per pixel."""
    method = tr.Raster(**{"msaa": 1, **method})
    camera = camera or make_front_camera()
    return tr.render(scene, camera, size=size, method=method, outputs=("radiance",)).radiance


def make_feature_scene(seed=0):
    """PBR, texture maps, transparency, non-mesh primitives, shadows, IBL and a morph target."""
    rng = np.random.default_rng(seed)

    def make_noise_texture(channels=3, **options):
        return tr.Texture(rng.integers(0, 256, (5, 7, channels), np.uint8), **options)

    sky = tr.Environment(rng.random((4, 8, 3)), 0.5, degrees=30)
    scene = tr.Scene(background=sky, environment=sky)
    normal_map = 0.8 * normalize(rng.normal((0, 0, 3), 1, (4, 4, 3))) / 2 + 0.5
    materials = [
        tr.PBRMaterial(
            0.9,
            make_noise_texture(),
            metallic=1,
            metallic_texture=make_noise_texture(),
            normal_texture=normal_map,
        ),
        tr.PBRMaterial(
            RED, clearcoat=1, clearcoat_roughness=0.3, clearcoat_normal_texture=normal_map
        ),
        tr.PBRMaterial(
            0.2, sheen=BLUE, sheen_roughness=0.5, occlusion_texture=make_noise_texture(uv_set=1)
        ),
        tr.PBRMaterial(transmission=1, roughness=0.3, thickness=0.4, attenuation_distance=1),
        tr.PBRMaterial(GREEN, transmission=0.8, roughness=0.05),
        tr.PhongMaterial(
            0.8, make_noise_texture(4), alpha_mode="mask", bump_texture=make_noise_texture(1)
        ),
        tr.PhongMaterial(BLUE, opacity=0.5, shading="gouraud"),
        tr.UnlitMaterial(texture=make_noise_texture(4, transform=[(0, 2, 0.1), (1, 0, 0)])),
    ]
    sphere = tr.shapes.sphere(0.55, 12)
    sphere.uvs2 = sphere.uvs[:, ::-1]
    sphere.morph_positions, sphere.morph_weights = [sphere.positions * (0, 1, 0)], [0.3]
    for index, material in enumerate(materials):
        position = (index % 4 - 1.5, index // 4 - 0.5, rng.uniform(-0.5, 0.5))
        scene.add(tr.Mesh(sphere, material), position=position, label=index + 1)
    positions, colors = rng.uniform(-1.2, 1.2, (3, 9, 3)), rng.random((9, 3))
    scene.add(tr.Points(positions[0], colors, size=3), label=20)
    scene.add(tr.Lines(positions[1], colors=colors, width=2), label=21)
    scene.add(tr.Spheres(positions[2], rng.uniform(0.1, 0.3, 9), colors), label=22)
    scene.add_ground()
    scene.add(tr.DirectionalLight((1, -2, -1), intensity=1.5, size_degrees=5))
    scene.add(tr.PointLight((2, 5, 4), intensity=30, range=20))
    scene.cameras.append(tr.Camera.perspective((0.5, 1.2, 4), fov=50))
    return scene
