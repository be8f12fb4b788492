"""`Scene.save`, read back by trimesh, which is independent, and by `tr.load`."""

import json
import struct

import numpy as np
import pytest

import ti_render as tr
from ti_render.core.color import encode_srgb8

pytest.importorskip("pygltflib")
trimesh = pytest.importorskip("trimesh")
pytestmark = pytest.mark.filterwarnings("error::ti_render.AssetWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scene.glb"


def save_objects(path, *scene_objects, **options):
    scene = tr.Scene(**options)
    for scene_object in scene_objects:
        scene.add(scene_object)
    scene.save(path)


def load_objects(path):
    return [node.thing for node in tr.load(path).nodes if node.thing is not None]


def read_json(path):
    contents = path.read_bytes()
    return json.loads(contents[20 : 20 + struct.unpack_from("<I", contents, 12)[0]])


def test_trimesh_reads_the_mesh_and_its_texture(path, rng):
    torus, pixels = tr.shapes.torus(segments=8), rng.integers(0, 256, (5, 7, 3), np.uint8)
    save_objects(path, tr.Mesh(torus, tr.UnlitMaterial(texture=pixels)))
    (mesh,) = trimesh.load(path, process=False).geometry.values()
    np.testing.assert_allclose(mesh.vertices, torus.positions, atol=1e-6)
    np.testing.assert_array_equal(mesh.faces, torus.triangles)
    np.testing.assert_allclose(mesh.visual.uv * (1, -1) + (0, 1), torus.uvs, atol=1e-6)
    np.testing.assert_array_equal(mesh.visual.material.baseColorTexture, pixels)
    assert read_json(path)["materials"][0]["extensions"] == {"KHR_materials_unlit": {}}


def test_hierarchy_keeps_names_instances_shear_and_mirroring(path, rng):
    scene, mesh, name = tr.Scene(), tr.Mesh(tr.shapes.box()), 'a "quoted"\n\\ name ü'
    sheared = np.vstack([rng.normal(size=(3, 4)), (0, 0, 0, 1)])
    parent = scene.add(mesh, matrix=sheared, name=name)
    child = scene.add(mesh, parent=parent, position=(1, 2, 3), scale=(-1, 2, 1), name="child")
    scene.add(mesh, parent=scene.add(name="hidden"), name="inside hidden").parent.visible = False
    scene.save(path)
    loaded = trimesh.load(path)
    assert len(loaded.geometry) == 1 and set(loaded.graph.nodes_geometry) == {name, "child"}
    for node in (parent, child):
        np.testing.assert_allclose(loaded.graph[node.name][0], node.world_matrix, atol=1e-6)
    assert not any("matrix" in node for node in read_json(path)["nodes"])


def test_other_up_axis_becomes_y(path):
    save_objects(path, tr.shapes.box((1, 2, 3)), up="z")
    np.testing.assert_allclose(trimesh.load(path).extents, (1, 3, 2), atol=1e-6)


def test_map_coordinates_keep_their_precision(path):
    positions = np.eye(3) * 0.01 + (5e5 + 0.123, 4e6 + 0.456, 100)
    save_objects(path, tr.Geometry(positions, [(0, 1, 2)], crease_degrees=0))
    np.testing.assert_allclose(trimesh.load(path).to_mesh().vertices, positions, atol=1e-7, rtol=0)


def test_generated_normals_are_smooth_and_keep_creases(path):
    cylinder = trimesh.creation.cylinder(1, 2, sections=24)
    save_objects(path, tr.Geometry(cylinder.vertices, cylinder.faces))
    geometry = load_objects(path)[0].geometry
    corners, normals = geometry.positions[geometry.triangles], geometry.normals[geometry.triangles]
    np.testing.assert_allclose(corners, cylinder.triangles, atol=1e-6)
    is_cap = np.abs(cylinder.face_normals[:, None, 2:]) > 0.5
    np.testing.assert_allclose(normals, corners * np.where(is_cap, (0, 0, 1), (1, 1, 0)), atol=1e-3)
    assert len(geometry.positions) < 1.1 * (4 * 24 + 2)


def test_current_pose_and_face_colors_are_saved(path):
    colors = [(1, 0, 0, 0.5), (0, 1, 0, 1)]
    geometry = tr.Geometry(
        np.eye(4, 3), [(0, 1, 2), (1, 2, 3)], face_colors=colors, crease_degrees=0
    )
    geometry.morph_positions, geometry.morph_weights = np.ones((1, 4, 3)), [0.5]
    save_objects(path, geometry)
    (mesh,) = load_objects(path)
    corners = mesh.geometry.triangles
    np.testing.assert_allclose(
        mesh.geometry.positions[corners], np.eye(4, 3)[geometry.triangles] + 0.5
    )
    np.testing.assert_allclose(mesh.geometry.colors[corners[:, 1]], colors)
    assert mesh.material.alpha_mode == "blend"


def test_pbr_values_survive(path):
    values = {
        **{"color": (0.1, 0.2, 0.3), "opacity": 0.7, "alpha_mode": "mask", "alpha_cutoff": 0.25},
        **{"metallic": 0.3, "roughness": 0.6, "ior": 1.3, "specular": 0.4, "double_sided": False},
        **{"specular_color": (0.5, 1, 2), "transmission": 0.9, "thickness": 0.2},
        **{"attenuation_color": (0.9, 0.8, 0.7), "attenuation_distance": 3, "emission": (4, 2, 0)},
        **{
            "clearcoat": 0.5,
            "clearcoat_roughness": 0.1,
            "sheen": (0, 0.5, 1),
            "sheen_roughness": 1,
        },
        **{"normal_scale": 0.5, "occlusion_strength": 0.25},
    }
    maps = dict.fromkeys(("normal_texture", "occlusion_texture"), np.ones((2, 2, 3)))
    save_objects(path, tr.Mesh(tr.shapes.plane(), tr.PBRMaterial(**values, **maps)))
    material = load_objects(path)[0].material
    for name, expected in values.items():
        assert getattr(material, name) == pytest.approx(expected), name


def test_textures_are_packed_into_gltfs_channels(path, rng):
    color, grey = rng.random((4, 4, 3)), rng.integers(0, 256, (3, 4, 4), np.uint8)
    transform = [(0, 2, 0.25), (3, 0, 0.5)]
    material = tr.PBRMaterial(
        texture=tr.Texture(color, "nearest", ("clamp", "mirror")),
        opacity_texture=grey[0],
        roughness_texture=grey[1].astype(np.uint16) * 257,
        metallic_texture=np.full((1, 1), 0.2),
        specular_texture=tr.Texture(grey[2], uv_set=1, transform=transform),
    )
    save_objects(path, tr.Mesh(tr.shapes.plane(), material))
    loaded = load_objects(path)[0].material
    np.testing.assert_array_equal(loaded.texture.pixels, np.dstack([encode_srgb8(color), grey[0]]))
    assert (loaded.texture.filter, loaded.texture.wrap) == ("nearest", ("clamp", "mirror"))
    np.testing.assert_array_equal(loaded.roughness_texture.pixels[..., 1], grey[1])
    assert (loaded.metallic_texture.pixels[..., 2] == 51).all() and loaded.alpha_mode == "blend"
    np.testing.assert_array_equal(loaded.specular_texture.pixels[..., 3], grey[2])
    np.testing.assert_allclose(loaded.specular_texture.transform, transform, atol=1e-9)


def test_phong_becomes_a_dielectric(path):
    material = tr.PhongMaterial((0.2, 0.4, 0.6), specular=0.08, shininess=30, emission=0.5)
    save_objects(path, tr.Mesh(tr.shapes.plane(), material))
    loaded = load_objects(path)[0].material
    assert (loaded.metallic, loaded.roughness) == (0, 0.5)  # (2 / 32) ** (1 / 4)
    np.testing.assert_allclose(
        [loaded.color, loaded.specular_color, loaded.emission], [material.color, [2] * 3, [0.5] * 3]
    )


def test_points_lines_and_spheres(path):
    positions = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0)], float)
    cloud = tr.Points(np.insert(positions, 1, np.nan, axis=0), np.eye(4, 3))
    empty = tr.Lines(positions[:1])
    save_objects(
        path, cloud, empty, tr.Lines(positions, colors="#ff0000"), tr.Spheres(positions, 0.25)
    )
    points, lines, spheres = load_objects(path)
    np.testing.assert_array_equal(points.positions, positions)
    np.testing.assert_array_equal(points.colors, np.eye(4, 3)[[0, 2, 3]])
    assert lines.segments.tolist() == [[0, 1], [1, 2]] and (lines.colors == (1, 0, 0)).all()
    distances = np.linalg.norm(spheres.geometry.positions[:, None] - positions, axis=-1)
    np.testing.assert_allclose(distances.min(axis=1), 0.25, atol=1e-6)


def test_lights_and_cameras_keep_their_poses(path):
    scene = tr.Scene()
    scene.add(tr.shapes.box())
    scene.add(tr.SpotLight((1, 2, 3), (0, -2, 0), color=(2, 1, 0), intensity=5, range=9))
    scene.add(tr.DirectionalLight((0, 0.6, 0.8)))
    scene.cameras = [tr.Camera.perspective((1, 2, 3), fov=30), tr.Camera.orthographic((3, 1, 0))]
    scene.save(path)
    loaded = tr.load(path)
    spot, sun = (node for node in loaded.nodes if isinstance(node.thing, tr.Light))
    np.testing.assert_allclose(spot.world_matrix[:3, 2:].T, [(0, 1, 0), (1, 2, 3)], atol=1e-9)
    np.testing.assert_allclose(sun.world_matrix[:3, 2], (0, -0.6, -0.8), atol=1e-9)
    np.testing.assert_allclose(spot.thing.color * spot.thing.intensity, (10, 5, 0))
    assert (spot.thing.range, spot.thing.outer_degrees) == (9, 45)
    for actual, expected in zip(loaded.cameras, scene.cameras, strict=True):
        np.testing.assert_allclose(
            *(each.project(np.eye(3), (64, 48)) for each in (actual, expected))
        )


def test_warning_lists_what_the_file_lacks(path):
    scene = tr.Scene(ambient=0.2)
    scene.add(tr.Mesh(tr.shapes.plane(), tr.PhongMaterial(bump_texture=np.eye(2))))
    scene.add_ground()
    scene.add(tr.GaussianSplats([(0, 0, 0)], [(1, 1, 1)], [(0, 0, 0, 1)], [1], np.ones((1, 1, 3))))
    expected = "lacks each bump_texture, shadow catchers, GaussianSplats, ambient"
    with pytest.warns(tr.AssetWarning, match=expected):
        scene.save(path)
    assert len(load_objects(path)) == 1


def test_refusals_leave_files_alone(path, tmp_path):
    with pytest.raises(tr.Error, match="no visible meshes"):
        tr.Scene().save(path)
    with pytest.raises(tr.Error, match=r"scenes are saved as \.glb"):
        save_objects(tmp_path / "scene.obj", tr.shapes.box())
    assert not list(tmp_path.iterdir())
    save_objects(path, tr.shapes.box())
    contents = path.read_bytes()
    with pytest.raises(tr.Error, match="refusing to overwrite"):
        tr.load(path).save(path)
    assert path.read_bytes() == contents
