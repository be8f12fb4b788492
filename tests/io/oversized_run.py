"""Runs oversized requests under a memory limit, and writes the results for `test_limits`."""

import io
import itertools
import json
import resource
import struct
import time
import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np

import ti_render as tr
from tests.support import valid_files
from tests.support.gltf_builder import GltfBuilder, add_draco_mesh
from ti_render.film.frame import OUTPUTS

MEMORY_LIMIT_BYTES = 1 << 30
HUGE_COUNT = 4_000_000_000
CASES = {}
"""By name: the action, the pattern of its expected error, and the library that it needs."""


def add_case(name, error_pattern, action, library="PIL"):
    CASES[name] = action, error_pattern, library


def add_file_case(name, error_pattern, make_contents, reader=tr.load, library="PIL"):
    def action():
        Path(name).write_bytes(make_contents())
        reader(name)

    add_case(name, error_pattern, action, library)


def encode_ply(encoding, vertices, faces, body):
    return (
        f"ply\nformat {encoding} 1.0\nelement vertex {vertices}\n"
        "property float x\nproperty float y\nproperty float z\n"
        f"element face {faces}\nproperty list uint int vertex_indices\nend_header\n"
    ).encode() + body


def encode_png(side, rows=0):
    """A 1-bit PNG that declares `side` x `side` pixels and holds `rows` rows."""

    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes(rows * (1 + side // 8)), 1)
    return (
        b"\x89PNG\r\n\x1a\n" + encode_chunk(header) + encode_chunk(pixels) + encode_chunk(b"IEND")
    )


def encode_exr(side, *, layers=1, parts=1):
    """An EXR whose last part declares a data window of `side` x `side` pixels."""
    import OpenEXR

    channels = {f"{n}.{c}": np.zeros((1, 1), np.float32) for n in range(layers) for c in "RGB"}
    OpenEXR.File([OpenEXR.Part({}, dict(channels), f"p{n}") for n in range(parts)]).write("s.exr")
    before, key, after = Path("s.exr").read_bytes().rpartition(b"dataWindow\0box2i\0\x10\0\0\0")
    return before + key + struct.pack("<4i", 0, 0, side - 1, side - 1) + after[16:] + bytes(1 << 20)


def encode_hdr(side):
    return b"#?RADIANCE\n\n-Y %d +X %d\n" % (side, side)


def encode_zip_bomb():
    """An archive whose central directory declares 2 GiB."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("3D/3dmodel.model", b"")
        archive.infolist()[0].file_size = 2**31 - 1
    return stream.getvalue()


def load_sparse_file():
    with Path("hole.stl").open("wb") as stream:
        stream.truncate(1 << 36)
    try:
        tr.load("hole.stl")
    finally:
        Path("hole.stl").unlink()


BINARY = "binary_little_endian"
add_file_case("rows.ply", "truncated", lambda: encode_ply("ascii", HUGE_COUNT, 0, b"0 0 0\n"))
add_file_case(
    "list.ply", "truncated", lambda: encode_ply("ascii", 1, 1, b"0 0 0\n%d 0\n" % HUGE_COUNT)
)
add_file_case("binary_rows.ply", "truncated", lambda: encode_ply(BINARY, 1, 10**19, bytes(28)))
add_file_case(
    "binary_list.ply", "truncated", lambda: encode_ply(BINARY, 1, 1, bytes(12) + b"\xff" * 16)
)
add_file_case("a.stl", "truncated", lambda: bytes(80) + struct.pack("<I", HUGE_COUNT) + bytes(50))
add_file_case("rows.off", "truncated", lambda: b"OFF\n%d %d 0\n0 0 0\n" % (HUGE_COUNT, HUGE_COUNT))
add_file_case("list.off", "declares", lambda: b"OFF\n1 1 0\n0 0 0\n%d 0 0 0\n" % HUGE_COUNT)
add_file_case("index.obj", "range", lambda: b"v 0 0 0\nf 1 1 %d\n" % HUGE_COUNT)
add_file_case("a.3mf", "far too large", encode_zip_bomb, library="trimesh")
add_case("a file of 64 GiB", "needs about 64.0 GiB", load_sparse_file)
add_file_case("vast.png", "MAX_IMAGE_PIXELS", lambda: encode_png(2**31 - 1), tr.Texture)
add_file_case("bomb.png", "of memory", lambda: encode_png(13000, 13000), tr.Texture)
add_file_case("vast.hdr", "the limit is", lambda: encode_hdr(999_999_999), tr.Environment)
add_file_case("large.hdr", "of memory", lambda: encode_hdr(16384), tr.Environment)
add_file_case("vast.exr", "the limit is", lambda: encode_exr(50_000), tr.Texture, "OpenEXR")
add_file_case(
    "layers.exr", "of memory", lambda: encode_exr(2000, layers=100), tr.Texture, "OpenEXR"
)
add_file_case(
    "parts.exr", "the limit is", lambda: encode_exr(50_000, parts=2), tr.Texture, "OpenEXR"
)


def register_gltf_case(error_pattern, library="PIL"):
    def register(populate):
        def action():
            builder = GltfBuilder(Path.cwd())
            populate(builder)
            builder.load()

        add_case(populate.__name__, error_pattern, action, library)

    return register


def add_zero_accessor(builder, count=HUGE_COUNT, **properties):
    return builder.add("accessors", componentType=5126, count=count, type="VEC3", **properties)


@register_gltf_case("items end at byte")
def add_overlong_accessor(builder):
    builder.add_mesh_node(
        POSITION=add_zero_accessor(builder, bufferView=builder.add_buffer_view(bytes(36)))
    )


@register_gltf_case("far too large")
def add_huge_zero_accessor(builder):
    builder.add_mesh_node(POSITION=add_zero_accessor(builder))


@register_gltf_case("items end at byte")
def add_overlong_sparse_accessor(builder):
    view = {"bufferView": builder.add_buffer_view(bytes(12)), "componentType": 5125}
    builder.add_mesh_node(
        POSITION=add_zero_accessor(
            builder, 3, sparse={"count": HUGE_COUNT, "indices": view, "values": view}
        )
    )


@register_gltf_case("far too large")
def add_many_instances(builder):
    instancing = {"attributes": {"TRANSLATION": add_zero_accessor(builder, 5_000_000)}}
    builder.add(
        "nodes", mesh=builder.add_mesh(), extensions={"EXT_mesh_gpu_instancing": instancing}
    )


@register_gltf_case("far too large")
def add_many_morph_targets(builder):
    positions = add_zero_accessor(builder, 300_000)
    builder.add_mesh_node(POSITION=positions, targets=[{"POSITION": positions}] + [{}] * 10_000)


@register_gltf_case("cycle")
def add_node_cycle(builder):
    builder.json["nodes"] = [{"children": [(n + 1) % 1000]} for n in range(1000)]


@register_gltf_case("nested 20,000 deep")
def add_deep_node_chain(builder):
    builder.json["nodes"] = [{"children": [n]} for n in range(1, 20_000)] + [{}]


@register_gltf_case("more than once")
def add_exponential_node_graph(builder):
    builder.json["nodes"] = [{"children": [(n | 1) + 1, (n | 1) + 2]} for n in range(200)] + [
        {}
    ] * 2


@register_gltf_case("skipped.*of memory")
def add_image_bomb(builder):
    material = builder.add(
        "materials", emissiveTexture={"index": builder.add_texture(encode_png(13000, 13000))}
    )
    builder.add_mesh_node(TEXCOORD_0=[[0, 0]] * 3, material=material)


@register_gltf_case("far too large", "DracoPy")
def add_huge_draco_face_count(builder):
    contents = valid_files.make_file_contents("sequential.drc", None)
    add_draco_mesh(
        builder, contents[:11] + b"\xff\xff\xff\xff\x03" + contents[12:], {"POSITION": 0}
    )


def render_box(size, method=None, outputs=("color",), camera=None):
    scene = tr.Scene()
    scene.add(tr.shapes.box())
    motion = (lambda _: None) if "flow" in outputs else None
    tr.render(scene, camera, size=size, method=method, outputs=outputs, motion=motion)


def render_views(cameras, size=(1000, 1000), outputs="color"):
    tr.Renderer(size).render_views(tr.Scene(), cameras, outputs)


MAX_SIZE, LARGE_SIZE = (30_000, 30_000), (6000, 6000)
SURFACE_OUTPUTS = ("normal", "position", "albedo", "uv")
CAMERA = tr.Camera.perspective((1, 2, 3))
FISHEYE = tr.Camera.from_opencv(np.diag([9, 9, 1]), size=(9, 9), fisheye=True)
add_case("a side", "from 1 to 30000", lambda: render_box((30_001, 1)))
add_case("a side with SSAA", "30,?000", lambda: render_box((20_000, 1), tr.Raster(ssaa=2)))
add_case("an image", "of memory", lambda: render_box(MAX_SIZE))
add_case("every output", "of memory", lambda: render_box(MAX_SIZE, outputs=OUTPUTS))
add_case("surface AOVs", "of memory", lambda: render_box(LARGE_SIZE, outputs=SURFACE_OUTPUTS))
add_case("a fisheye image", "of memory", lambda: render_box(LARGE_SIZE, camera=FISHEYE))
add_case("a traced image", "of memory", lambda: render_box(LARGE_SIZE, tr.PathTrace()))
add_case("a staged image", "of memory", lambda: run_pipeline(LARGE_SIZE))
add_case("samples", "from 1 to 16777216", lambda: tr.PathTrace(HUGE_COUNT))
add_case("views", "of memory", lambda: render_views([CAMERA] * 1000))
add_case("views one by one", "of memory", lambda: render_views([CAMERA] * 1000, outputs="uv"))
add_case("endless views", "too many views", lambda: render_views(itertools.repeat(CAMERA)))
add_case("a shape", "of memory", lambda: tr.shapes.sphere(1, 8192, 8192))
add_case("texels", "the limit is", lambda: tr.Texture(np.broadcast_to(0.0, (20_000, 20_000))))
add_case("floats", "of memory", lambda: tr.Texture(np.broadcast_to(0.0, (16_000, 16_000, 3))))
add_case("vertices", "of memory", lambda: tr.Points(np.broadcast_to(0.0, (HUGE_COUNT, 3))))
add_case(
    "indices", "of memory", lambda: tr.Geometry(np.eye(3), np.broadcast_to(0, (HUGE_COUNT, 3)))
)


def run_pipeline(size):
    pipeline = tr.Pipeline(size)
    pipeline.shade(pipeline.rasterize(pipeline.clip(pipeline.transform(tr.Scene()))))


def run_case(action):
    start_time = time.process_time()
    try:
        action()
        text = "no error was raised"
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
    return text, time.process_time() - start_time


def main():
    tr.init("cpu")
    warnings.simplefilter("error", tr.AssetWarning)
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(
        resource.RLIMIT_AS, (used_bytes + MEMORY_LIMIT_BYTES, used_bytes + MEMORY_LIMIT_BYTES)
    )
    results = {name: run_case(action) for name, (action, _, _) in CASES.items()}
    Path("results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
