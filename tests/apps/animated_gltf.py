"""An animated glTF file for the tests of the command line and of video."""

import base64
import json

import numpy as np


def write_animated_gltf(path):
    """A unit triangle that slides along X, two cameras, a light, and a second scene of points."""
    floats = np.array([0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 2, 0, 0, 0, 4, 0, 0], "<f4").tobytes()
    accessor_layouts = [(0, 3, "VEC3"), (36, 2, "SCALAR"), (44, 2, "VEC3")]
    slide = {"sampler": 0, "target": {"node": 0, "path": "translation"}}
    document = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": f"data:;base64,{base64.b64encode(floats).decode()}", "byteLength": 68}],
        "bufferViews": [{"buffer": 0, "byteLength": 68}],
        "accessors": [
            {"bufferView": 0, "byteOffset": offset, "count": n, "type": kind, "componentType": 5126}
            for offset, n, kind in accessor_layouts
        ],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "mode": m}]} for m in (4, 0)],
        "cameras": [
            {"type": "perspective", "perspective": {"yfov": 1, "aspectRatio": 0.125}},
            {"type": "orthographic", "orthographic": {"xmag": 8, "ymag": 0.5}},
        ],
        "extensions": {"KHR_lights_punctual": {"lights": [{"type": "directional"}]}},
        "nodes": [
            {"mesh": 0},
            {"camera": 0, "translation": [0.2, 0.2, 3]},
            {"camera": 1, "translation": [0.2, 0.2, 5]},
            {"extensions": {"KHR_lights_punctual": {"light": 0}}},
            {"mesh": 1},
        ],
        "scenes": [{"nodes": [0, 1, 2, 3]}, {"nodes": [4], "name": "dots"}],
        "animations": [
            {"name": "slide", "samplers": [{"input": 1, "output": 2}], "channels": [slide]}
        ],
    }
    path.write_text(json.dumps(document))
