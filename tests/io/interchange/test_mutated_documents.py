"""A document with a damaged value or element loads, or raises a `tr.Error` that names the file."""

import io
import random
import re
import warnings

import numpy as np
import pytest

import ti_render as tr
from tests.support import interchange_files as files

REPLACEMENTS = ["", "0", "-1", "7", "nan", "1e99", "1e29", "4294967296", "x", "#quad", "0 0", ","]
MUTATION_COUNT = 60


def make_collada():
    return files.format_collada(
        asset='<unit meter="0.5"/>',
        libraries=files.format_skin(),
        shader='<phong><diffuse><color>1 0 0 1</color></diffuse><transparent opaque="A_ONE">'
        "<color>1 1 1 0.5</color></transparent><shininess><float>9</float></shininess></phong>",
        nodes=files.SKINNED_NODES + "<node><rotate>0 0 1 30</rotate><skew>10 0 1 0 1 0 0</skew>"
        f"<lookat>1 0 0 0 0 0 0 1 0</lookat>{files.format_instance()}</node>",
    )


def make_animated_collada():
    tangents = {"IN_TANGENT": "0 0 0.5 1", "OUT_TANGENT": "0.5 0 1 1"}
    return files.format_collada(
        libraries=files.format_skin()
        + files.format_animation("rig/bone/move.Z", "0 1", "4 8", "BEZIER", **tangents)
        + files.format_light("spot", "<color>1 1 1</color><falloff_angle>40</falloff_angle>")
        + files.format_camera("perspective", "<xfov>40</xfov><aspect_ratio>2</aspect_ratio>"),
        nodes=files.SKINNED_NODES + "<node><translate>0 0 9</translate>"
        '<instance_light url="#spot"/><instance_camera url="#camera"/></node>',
    )


def make_3mf_model():
    colors = (
        '<m:colorgroup id="2"><m:color color="#00FF00"/><m:color color="#808080"/></m:colorgroup>'
    )
    quad = files.format_3mf_quad('pid="2" pindex="0"', ("", 'pid="2" p1="0" p2="1" p3="1"'))
    assembly = '<object id="21"><components><component objectid="20"/></components></object>'
    build = '<item objectid="21" transform="2 0 0 0 2 0 0 0 2 0 0 1"/>'
    return files.format_3mf_model(colors + quad + assembly, build)


def make_dxf():
    from ezdxf.addons import r12writer

    with r12writer(stream := io.StringIO()) as writer:
        writer.add_3dface([(0, 0, 0), (1, 0, 0), (0, 1, 1)], color=1)
        writer.add_arc((0, 0), 2, 10, 80)
        writer.add_polyface([(0, 0, 0), (1, 0, 0), (0, 1, 1)], [(0, 1, 2)])
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "library", "make_text"),
    [
        ("a.dae", "collada", make_collada),
        ("a.dae", "collada", make_animated_collada),
        ("a.3mf", "lib3mf", make_3mf_model),
        ("a.dxf", "ezdxf", make_dxf),
        ("a.xyz", "numpy", lambda: "x y z\n0 0 0 9 9 9 0 0 1\n1 2 3 7 7 7 0 1 0\n"),
    ],
)
def test_mutated_document_loads_or_error_names_it(write_file, name, library, make_text):
    pytest.importorskip(library)
    text, rng = make_text(), random.Random(0)
    patterns = (r"-?\b[\d.]+\b", r'(?<==")[^"]*', r' \w+="[^"]*"', r"<(\w+)[^<]*(/>|</\1>)")
    spans = [match.span() for pattern in patterns for match in re.finditer(pattern, text)]
    for _ in range(MUTATION_COUNT):
        start, end = rng.choice(spans)
        replacement = "" if text[start] in " <" else rng.choice(REPLACEMENTS)
        mutated = text[:start] + replacement + text[end:]
        path = write_file(name, files.encode_3mf(mutated) if name == "a.3mf" else mutated)
        with warnings.catch_warnings(action="ignore"):
            warnings.filterwarnings("error", category=RuntimeWarning, module="ti_render")
            try:
                scene = tr.load(path)
            except tr.Error as error:
                assert name in str(error)
            else:
                assert np.isfinite(scene.bounds).all()
