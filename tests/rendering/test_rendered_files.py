"""End-to-end tests, from model files to pixels."""

import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import ti_render as tr
from tests.support.scenes import make_front_camera, render_frame

COLORS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
UVS = "vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
REAL_MODELS = [
    "models/spot/spot.obj",
    "models/teapot/teapot.obj",
    "models/bunny/bun_zipper.ply",
    "models/cornell_box/CornellBox-Original.obj",
    "formats/obj/fuze/fuze.obj",
    "formats/ply/fuze/fuze.ply",
]
UNSUPPORTED_REQUIRED_EXTENSIONS = {
    "IridescenceSuzanne.glb": "KHR_materials_iridescence",
}

ASSETS = os.environ.get("TI_RENDER_ASSETS")
SUFFIXES = (".glb", ".gltf", ".obj", ".off", ".ply", ".stl")
ALL_MODELS = (
    [p for p in sorted(Path(ASSETS).rglob("*")) if p.suffix.lower() in SUFFIXES] if ASSETS else []
)
QUAD = np.float32(
    [(-0.5, -0.5, 0, 0, 0), (0.5, -0.5, 0, 1, 0), (0.5, 0.5, 0, 1, 1), (-0.5, 0.5, 0, 0, 1)]
)


def format_obj_square(x, z=0):
    """Four OBJ vertices around (x, 0, z), and a face with negative indices to them."""
    corners = [(x - 0.5, -0.5), (x + 0.5, -0.5), (x + 0.5, 0.5), (x - 0.5, 0.5)]
    return "".join(f"v {x} {y} {z}\n" for x, y in corners) + "f -4/1 -3/2 -2/3 -1/4\n"


def render_albedo(path, size):
    """Render the model's base colours: under an ambient light of 1, in a view one unit tall."""
    scene = tr.load(path)
    scene.ambient = 1
    return render_frame(scene, make_front_camera(1), size).color[..., :3]


def test_negative_obj_indices_use_the_block_before_them(tmp_path):
    (tmp_path / "a.obj").write_text(
        UVS + format_obj_square(-1, 1) + format_obj_square(0, 2) + format_obj_square(1, 3)
    )
    assert_allclose(
        render_frame(tr.load(tmp_path / "a.obj"), make_front_camera(1), (3, 1)).depth, [[4, 3, 2]]
    )


def test_three_materials_show_three_textures(tmp_path):
    for name, color in COLORS.items():
        Image.new("RGB", (2, 2), color).save(tmp_path / f"{name}.png")
    library = "".join(f"newmtl {name}\nKd 1 1 1\nmap_Kd {name}.png\n" for name in COLORS)
    faces = "".join(f"usemtl {name}\n{format_obj_square(x - 1)}" for x, name in enumerate(COLORS))
    (tmp_path / "a.mtl").write_text(library)
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{UVS}{faces}")
    assert_array_equal(render_albedo(tmp_path / "a.obj", (3, 1)), [list(COLORS.values())])


def test_single_material_applies_without_usemtl_and_its_texture_is_upright(tmp_path, rng):
    pixels = rng.integers(0, 256, (4, 4, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    (tmp_path / "a.mtl").write_text("newmtl only\nKd 1 1 1\nmap_Kd a.png\n")
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\n{UVS}{format_obj_square(0)}")
    assert_array_equal(render_albedo(tmp_path / "a.obj", (4, 4)), pixels)


def write_glb(path, **surface):
    """`QUAD`, unlit. `surface` is its `pbrMetallicRoughness`, whose texture is a.png."""
    rows = (QUAD * (1, 1, 1, 1, -1) + (0, 0, 0, 0, 1)).astype("<f4")
    floats = {"bufferView": 0, "componentType": 5126, "count": 4}
    fan = {"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "mode": 6, "material": 0}
    document = {
        "asset": {"version": "2.0"},
        "buffers": [{"byteLength": 80}],
        "bufferViews": [{"buffer": 0, "byteLength": 80, "byteStride": 20}],
        "accessors": [{**floats, "type": "VEC3"}, {**floats, "type": "VEC2", "byteOffset": 12}],
        "images": [{"uri": "a.png"}],
        "textures": [{"source": 0}],
        "materials": [{"pbrMetallicRoughness": surface, "extensions": {"KHR_materials_unlit": {}}}],
        "meshes": [{"primitives": [fan]}],
        "nodes": [{"mesh": 0}],
    }
    text = json.dumps(document).encode().ljust(1024)
    chunks = struct.pack("<I4s1024sI4s", 1024, b"JSON", text, 80, b"BIN") + rows.tobytes()
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
    return path


def test_an_unlit_factor_is_linear_and_its_texture_srgb(tmp_path):
    Image.new("RGB", (2, 2), (255, 128, 0)).save(tmp_path / "a.png")
    for surface in ({"baseColorFactor": [1, 0.2176, 0, 1]}, {"baseColorTexture": {"index": 0}}):
        color = render_frame(
            tr.load(write_glb(tmp_path / "a.glb", **surface)), make_front_camera(1), (4, 4)
        ).color
        assert (abs(color - (255, 128.5, 0, 255)) <= 0.5).all()


@pytest.mark.parametrize("names", [("s", "t"), ("u", "v"), ("texture_u", "texture_v")])
def test_a_textured_quad_is_the_same_as_obj_ply_and_glb(tmp_path, rng, names):
    pixels = rng.integers(0, 256, (4, 4, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    (tmp_path / "a.mtl").write_text("newmtl only\nKd 1 1 1\nmap_Kd a.png\n")
    (tmp_path / "a.obj").write_text(f"mtllib a.mtl\nusemtl only\n{UVS}{format_obj_square(0)}")
    write_glb(tmp_path / "a.glb", baseColorTexture={"index": 0})
    vertices = [*QUAD, (0, -0.5, 0, 0.5, 0)]
    lines = [
        *("ply", "format ascii 1.0", "comment TextureFile a.png", "element vertex 5"),
        *(f"property float {name}" for name in (*"xyz", *names)),
        *("element face 2", "property list uchar int vertex_indices", "end_header"),
        *(" ".join(map(str, vertex)) for vertex in vertices),
        *("4 4 1 2 3", "3 0 4 3", ""),
    ]
    (tmp_path / "a.ply").write_text("\n".join(lines))
    for name in ("a.obj", "a.ply", "a.glb"):
        assert_array_equal(render_albedo(tmp_path / name, (4, 4)), pixels, err_msg=name)


def test_binary_stl_that_starts_with_solid_renders_unless_truncated(tmp_path):
    box, path = tr.shapes.box(2), tmp_path / "a.stl"
    faces = box.positions[box.triangles].reshape(-1, 9)
    records = b"".join(struct.pack("<12x9f2x", *face) for face in faces)
    path.write_bytes(b"solid cube".ljust(80) + struct.pack("<I", len(faces)) + records)
    assert_allclose(render_frame(tr.load(path), make_front_camera(), (8, 8)).depth, 4)
    path.write_bytes(path.read_bytes()[:-70])
    with pytest.raises(tr.Error, match="truncated"):
        tr.render(tr.load(path))


@pytest.mark.skipif(not ASSETS, reason="TI_RENDER_ASSETS is unset")
@pytest.mark.parametrize("name", REAL_MODELS)
def test_a_real_model_is_framed_and_visible(name):
    frame = render_frame(tr.load(Path(ASSETS, name)), size=(160, 120), msaa=4)
    alpha, visible_colors = frame.color[..., 3], frame.color[frame.instance >= 0, :3]
    assert np.isfinite(frame.radiance).all()
    assert not alpha[[0, -1]].any() and not alpha[:, [0, -1]].any()
    assert 0.05 < (alpha == 255).mean() < 0.8
    assert 20 < visible_colors.mean() < 240
    assert visible_colors.std(axis=0).max() > 8


@pytest.mark.filterwarnings("ignore::ti_render.AssetWarning")
@pytest.mark.parametrize("path", ALL_MODELS, ids=lambda path: path.name)
def test_every_asset_is_visible_with_default_options(path):
    if path.parent.name in ("BoxDraco", "CarConcept"):
        pytest.importorskip("DracoPy")
    if extension := UNSUPPORTED_REQUIRED_EXTENSIONS.get(path.name):
        with pytest.raises(tr.Error, match=f"requires an extension .*{extension}"):
            tr.load(path)
        return
    frame = render_frame(tr.load(path), size=(64, 48))
    assert np.isfinite(frame.radiance).all() and frame.radiance.min() >= 0
    assert (frame.instance >= 0).sum() > 8
    assert frame.color[frame.instance >= 0, :3].max() > 40
