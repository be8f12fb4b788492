"""FBX files, written here in the ASCII format. Each load starts a process, so loads are few."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

import ti_render as tr

pytest.importorskip("ufbx")

SECOND = 46186158000  # in FBX's time unit
DOCUMENT = """; FBX 7.4.0 project file
FBXHeaderExtension: {{
 FBXVersion: 7400
}}
GlobalSettings: {{
 Properties70: {{
  P: "UpAxis", "int", "Integer", "",2
  P: "UpAxisSign", "int", "Integer", "",1
  P: "FrontAxis", "int", "Integer", "",1
  P: "FrontAxisSign", "int", "Integer", "",-1
  P: "CoordAxis", "int", "Integer", "",0
  P: "CoordAxisSign", "int", "Integer", "",1
  P: "UnitScaleFactor", "double", "Number", "",1
 }}
}}
Objects: {{
 Geometry: 1, "Geometry::", "Mesh" {{
  Vertices: *12 {{ a: 0,0,0,100,0,0,100,0,200,0,0,200 }}
  PolygonVertexIndex: *4 {{ a: 0,1,2,-4 }}
  LayerElementUV: 0 {{
   MappingInformationType: "ByPolygonVertex"
   ReferenceInformationType: "Direct"
   UV: *8 {{ a: 0,0,1,0,1,1,0,1 }}
  }}
 }}
 Model: 2, "Model::wall", "Mesh" {{
 }}
 Model: 3, "Model::copy", "Mesh" {{
  Properties70: {{
   P: "Lcl Translation", "Lcl Translation", "", "A",300,0,0
  }}
 }}
 Material: 4, "Material::paint", "" {{
  ShadingModel: "lambert"
 }}
 Texture: 5, "Texture::paint", "" {{
  RelativeFilename: "{texture_name}"
 }}
 {objects}
}}
Connections: {{
 C: "OO",2,0
 C: "OO",3,2
 C: "OO",1,2
 C: "OO",1,3
 C: "OO",4,2
 C: "OO",4,3
 C: "OP",5,4,"DiffuseColor"
 {connections}
}}
"""
RIG = f"""
 Model: 10, "Model::bone", "LimbNode" {{
 }}
 Deformer: 11, "Deformer::", "Skin" {{
 }}
 Deformer: 12, "SubDeformer::", "Cluster" {{
  Indexes: *2 {{ a: 2,3 }}
  Weights: *2 {{ a: 1,1 }}
  Transform: *16 {{ a: 1,0,0,0,0,1,0,0,0,0,1,0,0,0,0,1 }}
  TransformLink: *16 {{ a: 1,0,0,0,0,1,0,0,0,0,1,0,0,0,0,1 }}
 }}
 AnimationStack: 13, "AnimStack::rise", "" {{
  Properties70: {{
   P: "LocalStop", "KTime", "Time", "",{2 * SECOND}
  }}
 }}
 AnimationLayer: 14, "AnimLayer::", "" {{
 }}
 AnimationCurveNode: 15, "AnimCurveNode::T", "" {{
 }}
 AnimationCurve: 16, "AnimCurve::", "" {{
  KeyTime: *2 {{ a: 0,{2 * SECOND} }}
  KeyValueFloat: *2 {{ a: 0,100 }}
  KeyAttrFlags: *1 {{ a: 4 }}
  KeyAttrDataFloat: *4 {{ a: 0,0,0,0 }}
  KeyAttrRefCount: *1 {{ a: 2 }}
 }}
"""
RIG_CONNECTIONS = """C: "OO",10,0
 C: "OO",11,1
 C: "OO",12,11
 C: "OO",10,12
 C: "OO",14,13
 C: "OO",15,14
 C: "OP",15,10,"Lcl Translation"
 C: "OP",16,15,"d|Z"
"""
PIXELS = np.array([[[255, 0, 0]], [[0, 0, 255]]], np.uint8)


def write_fbx(path, texture_name="paint.png", objects="", connections=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        DOCUMENT.format(texture_name=texture_name, objects=objects, connections=connections)
    )
    return path


def test_hierarchy_instances_units_axes_and_an_embedded_texture(tmp_path):
    Image.fromarray(PIXELS).save(stream := io.BytesIO(), "png")
    content = base64.b64encode(stream.getvalue()).decode()
    video = f'Video: 6, "Video::paint", "Clip" {{\n Content: , "{content}"\n }}'
    scene = tr.load(write_fbx(tmp_path / "a.fbx", objects=video, connections='C: "OO",6,5'))
    wall, copy = scene.get_node("wall"), scene.get_node("copy")
    assert copy.parent is wall and copy.thing is wall.thing
    assert scene.up == "y"
    np.testing.assert_allclose(scene.bounds, [(0, 0, 0), (4, 2, 0)], atol=1e-6)
    np.testing.assert_array_equal(wall.thing.material.texture.pixels[..., :3], PIXELS)
    geometry = wall.thing.geometry
    np.testing.assert_allclose(geometry.uvs[:, 1], 1 - geometry.positions[:, 2] / 200)


def test_a_clip_moves_only_the_skinned_vertices_and_a_texture_is_protected(tmp_path):
    (tmp_path / "textures").mkdir()
    Image.fromarray(PIXELS).save(texture_path := tmp_path / "textures" / "paint.png")
    scene = tr.load(write_fbx(tmp_path / "a.fbx", r"C:\art\paint.png", RIG, RIG_CONNECTIONS))
    assert [(clip.name, clip.duration) for clip in scene.animations] == [("rise", 2)]
    scene.pose(1)
    np.testing.assert_allclose(scene.bounds[:, 1], (0, 2.5), atol=1e-5)
    with pytest.raises(tr.Error, match="refusing to overwrite"):
        tr.Frame({"color": np.zeros((1, 1, 4), np.uint8)}).save(texture_path)


def test_a_texture_outside_the_read_policy_is_skipped(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "private.png")
    with pytest.warns(tr.AssetWarning, match="is outside"):
        scene = tr.load(write_fbx(tmp_path / "model" / "a.fbx", "../private.png"))
    assert scene.get_node("wall").thing.material.texture is None


def test_a_truncated_file_is_an_error(tmp_path):
    (path := tmp_path / "a.fbx").write_bytes(b"Kaydara FBX Binary  \0\x1a\0\xe8\x1c\0\0\xff\xff")
    with pytest.raises(tr.Error, match=r"a\.fbx: cannot parse it"):
        tr.load(path)
