"""Builds small glTF files for tests."""

import base64
import io
import json
import struct

import numpy as np
from PIL import Image

import ti_render as tr

TRIANGLE = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0]])
COMPONENT_TYPES = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}
ACCESSOR_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


def encode_data_uri(contents):
    return "data:application/octet-stream;base64," + base64.b64encode(contents).decode()


def encode_solid_image(color=(255, 0, 0), format="PNG"):
    contents = io.BytesIO()
    Image.new("RGBA"[: len(color)], (2, 2), color).save(contents, format, lossless=True)
    return contents.getvalue()


class GltfBuilder:
    """Each `add_*` method appends a JSON object and returns its index."""

    def __init__(self, directory):
        self.directory, self.binary = directory / "project" / "model", b""
        self.json = {"asset": {"version": "2.0"}}
        self.directory.mkdir(parents=True, exist_ok=True)

    def add(self, array_name, **entry):
        self.json.setdefault(array_name, []).append(entry)
        return len(self.json[array_name]) - 1

    def add_buffer_view(self, contents, **properties):
        start = len(self.binary)
        self.binary += contents + bytes(-len(contents) % 4)
        return self.add(
            "bufferViews", buffer=0, byteOffset=start, byteLength=len(contents), **properties
        )

    def add_accessor(self, values, **properties):
        """Store `values` (float32 unless an array). An `int` is an existing accessor's index."""
        if isinstance(values, int):
            return values
        values = values if isinstance(values, np.ndarray) else np.float32(values)
        return self.add(
            "accessors",
            bufferView=self.add_buffer_view(values.tobytes()),
            componentType=COMPONENT_TYPES[values.dtype.str[1:]],
            count=len(values),
            type=ACCESSOR_TYPES[values[0].size],
            **properties,
        )

    def make_primitive(self, **properties):
        """Upper-case keywords are vertex attributes. `POSITION` defaults to `TRIANGLE`."""
        properties = {"POSITION": TRIANGLE, **properties}
        attributes = {
            key: self.add_accessor(properties.pop(key)) for key in list(properties) if key.isupper()
        }
        if "indices" in properties:
            properties["indices"] = self.add_accessor(properties["indices"])
        return {"attributes": attributes, **properties}

    def add_mesh(self, **properties):
        return self.add("meshes", primitives=[self.make_primitive(**properties)])

    def add_mesh_node(self, **properties):
        return self.add("nodes", mesh=self.add_mesh(**properties))

    def add_texture(self, contents=None, **properties):
        image = self.add(
            "images", bufferView=self.add_buffer_view(contents or encode_solid_image())
        )
        return self.add("textures", source=image, **properties)

    def add_animation(self, node, path, times, values, interpolation="LINEAR", name=""):
        sampler = {"input": self.add_accessor(times), "output": self.add_accessor(values)}
        return self.add(
            "animations",
            name=name,
            samplers=[{**sampler, "interpolation": interpolation}],
            channels=[{"sampler": 0, "target": {"node": node, "path": path}}],
        )

    def add_pointer_animation(self, values_by_pointer, times, interpolation="LINEAR"):
        samplers, channels = [], []
        for pointer, values in values_by_pointer.items():
            target = {
                "path": "pointer",
                "extensions": {"KHR_animation_pointer": {"pointer": pointer}},
            }
            channels.append({"sampler": len(samplers), "target": target})
            sampler = {"input": self.add_accessor(times), "output": self.add_accessor(values)}
            samplers.append({**sampler, "interpolation": interpolation})
        return self.add("animations", samplers=samplers, channels=channels)

    def encode_glb(self):
        text = json.dumps({"buffers": [{"byteLength": len(self.binary)}], **self.json}).encode()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        chunks += struct.pack("<I4s", len(self.binary), b"BIN\0") + self.binary
        return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks

    def encode_gltf(self, uri=None):
        buffer = {"byteLength": len(self.binary), "uri": uri or encode_data_uri(self.binary)}
        return json.dumps({**self.json, "buffers": [buffer]}).encode()

    def load(self, contents=None, **options):
        contents = self.encode_glb() if contents is None else contents
        path = self.directory / ("model.glb" if contents.startswith(b"glTF") else "model.gltf")
        path.write_bytes(contents)
        return tr.load(path, **options)

    def load_objects(self, contents=None, **options):
        return [node.thing for node in self.load(contents, **options).nodes if node.thing]

    def add_skinned_arm(self):
        """Add a skinned triangle whose vertex at x = 1 follows an animated joint along +Z."""
        skinned_node = self.add_mesh_node(
            JOINTS_0=np.uint8([[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0]]),
            WEIGHTS_0=[[1, 0, 0, 0], [1, 0, 0, 0], [0.5, 0.5, 0, 0]],
        )
        hand = self.add("nodes", name="hand", translation=[1, 0, 0])
        shoulder = self.add("nodes", name="shoulder", children=[hand])
        inverse_bind_matrices = np.float32([np.eye(4), tr.transform((-1, 0, 0)).T]).reshape(2, 16)
        skin = self.add(
            "skins",
            joints=[shoulder, hand],
            inverseBindMatrices=self.add_accessor(inverse_bind_matrices),
        )
        self.json["nodes"][skinned_node].update(skin=skin, name="arm")
        self.add_animation(hand, "translation", [0, 1], [[1, 0, 0], [1, 0, 4]], name="raise")
        return skinned_node


def add_draco_mesh(builder, contents, attribute_ids):
    """Add a mesh node from Draco `contents`. `attribute_ids` maps semantics to Draco IDs."""
    attributes = {
        name: builder.add("accessors", componentType=5126, count=3, type="VEC3")
        for name in attribute_ids
    }
    draco = {"bufferView": builder.add_buffer_view(contents), "attributes": attribute_ids}
    builder.add_mesh_node(**attributes, extensions={"KHR_draco_mesh_compression": draco})


def add_every_feature(builder):
    """Add a skin, morph targets, textures, a light, instances, a camera and animations."""
    builder.add_skinned_arm()
    uv_transform = {"KHR_texture_transform": {"scale": [2, 2], "rotation": 1}}
    texture = builder.add_texture(sampler=builder.add("samplers", wrapS=33071, minFilter=9729))
    material = builder.add(
        "materials",
        pbrMetallicRoughness={"baseColorFactor": [1, 1, 1, 1], "metallicFactor": 0},
        emissiveTexture={
            "index": builder.add("textures", source=builder.add("images", uri="a.png"))
        },
        normalTexture={"index": texture, "texCoord": 0, "extensions": uv_transform},
        extensions={"KHR_materials_ior": {"ior": 2}},
    )
    sparse = {
        "count": 1,
        "indices": {
            "bufferView": builder.add_buffer_view(b"\1", byteStride=4),
            "componentType": 5121,
        },
        "values": {"bufferView": builder.add_buffer_view(np.float32([1, 2, 3]).tobytes())},
    }
    offsets = builder.add("accessors", componentType=5126, count=3, type="VEC3", sparse=sparse)
    morphed_node = builder.add_mesh_node(
        NORMAL=[[0, 0, 1]] * 3,
        TEXCOORD_0=[[0, 1]] * 3,
        COLOR_0=[[1, 1, 1, 0.5]] * 3,
        indices=np.uint16([0, 1, 2]),
        mode=5,
        material=material,
        targets=[{"POSITION": offsets}, {"NORMAL": offsets}],
    )
    builder.json["nodes"][morphed_node]["weights"] = [0.5, 0]
    builder.add_animation(morphed_node, "weights", [0, 1], [0, 0, 1, 1])
    builder.json["extensions"] = {"KHR_lights_punctual": {"lights": [{"type": "spot", "range": 1}]}}
    extensions = {
        "KHR_lights_punctual": {"light": 0},
        "EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": offsets}},
    }
    matrix = tr.transform((0, 0, 1)).T.ravel().tolist()
    builder.add("nodes", mesh=builder.add_mesh(mode=2), matrix=matrix, extensions=extensions)
    camera_index = builder.add(
        "cameras", type="perspective", perspective={"yfov": 1, "znear": 1, "zfar": 9}
    )
    camera_node = builder.add("nodes", camera=camera_index, rotation=[0, 0, 0, 1], scale=[1, 1, 1])
    builder.add_animation(
        camera_node, "rotation", [0, 1], [[0, 0, 0, 1], [0, 1, 0, 0]] * 3, "CUBICSPLINE"
    )
    pointers = {
        "/materials/0/pbrMetallicRoughness/metallicFactor": [0, 1],
        "/extensions/KHR_lights_punctual/lights/0/range": [1, 2],
    }
    builder.add_pointer_animation(pointers, [0, 1])
    builder.json["scene"] = builder.add("scenes", nodes=[0, 2, 3, 4, 5])
    return builder
