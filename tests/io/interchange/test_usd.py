"""USD files, written here in the text format. Each load starts a process, so loads are few."""

import importlib.util
import io
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

import ti_render as tr

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("pxr"), reason="needs usd-core")

QUAD = """
 point3f[] points = [(0, 0, 0), (1, 0, 0), (1, 2, 0), (0, 2, 0)]
 int[] faceVertexCounts = [4]
 int[] faceVertexIndices = [0, 1, 2, 3]
"""
TEXTURED_QUAD = f"""#usda 1.0
(defaultPrim = "asset")
def Xform "asset" {{
 def Mesh "quad" (prepend apiSchemas = ["MaterialBindingAPI"]) {{
  {QUAD}
  texCoord2f[] primvars:map = [(0, 0), (1, 0), (1, 1), (0, 1)] (interpolation = "vertex")
  rel material:binding = </asset/paint>
 }}
 def Material "paint" {{
  token outputs:surface.connect = </asset/paint/surface.outputs:surface>
  def Shader "surface" {{
   uniform token info:id = "UsdPreviewSurface"
   color3f inputs:diffuseColor.connect = </asset/paint/image.outputs:rgb>
   float inputs:roughness.connect = </asset/paint/image.outputs:b>
   float inputs:metallic = 0.25
   token outputs:surface
  }}
  def Shader "image" {{
   uniform token info:id = "UsdUVTexture"
   asset inputs:file = @TEXTURE@
   float3 outputs:rgb
   float outputs:b
  }}
 }}
}}
"""
PIXELS = np.array([[[255, 0, 10]], [[0, 0, 200]]], np.uint8)


def write_layer(path, body, metadata="metersPerUnit = 1"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#usda 1.0\n(\n{metadata}\n)\n{body}")
    return path


def list_meshes(scene):
    return [node.thing for node in scene.nodes if node.thing is not None]


def test_a_package_with_instances_units_and_textures(tmp_path):
    root = """#usda 1.0
    (
     upAxis = "Z"
     metersPerUnit = 0.5
    )
    def "a" (instanceable = true; references = @parts/quad.usda@) {}
    def Xform "b" (instanceable = true; references = @parts/quad.usda@) {
     double3 xformOp:translate = (3, 0, 0)
     uniform token[] xformOpOrder = ["xformOp:translate"]
    }
    """
    Image.fromarray(PIXELS).save(stream := io.BytesIO(), "png")
    with zipfile.ZipFile(path := tmp_path / "a.usdz", "w") as package:
        package.writestr("root.usda", root)
        package.writestr("parts/quad.usda", TEXTURED_QUAD.replace("TEXTURE", "../0/paint.png"))
        package.writestr("0/paint.png", stream.getvalue())
    scene = tr.load(path)
    first, second = list_meshes(scene)
    assert first is second and scene.up == "z"
    np.testing.assert_allclose(scene.bounds, [(0, 0, 0), (2, 1, 0)])
    np.testing.assert_array_equal(first.material.texture.pixels, PIXELS)
    assert first.material.roughness_texture.pixels.ravel().tolist() == [10, 200]
    assert (first.material.metallic, first.material.roughness) == (0.25, 1)
    np.testing.assert_allclose(first.geometry.uvs[:, 1], 1 - first.geometry.positions[:, 1] / 2)


def test_layers_and_textures_obey_the_read_policy(tmp_path):
    outside = write_layer(tmp_path / "private.usda", 'def Cube "box" {}', 'defaultPrim = "box"')
    Image.fromarray(PIXELS).save(tmp_path / "private.png")
    path = write_layer(
        tmp_path / "model" / "a.usda",
        f"""
        def "reference" (references = @../private.usda@) {{}}
        def "payload" (payload = @{outside}@) {{}}
        def "link" (references = @link.usda@) {{}}
        def "variant" (variants = {{string v = "x"}}; variantSets = "v") {{
         variantSet "v" = {{ "x" (references = @../private.usda@) {{}} }}
        }}
        def "inside" (references = @quad.usda@) {{}}
        """,
        "subLayers = [@../private.usda@]",
    )
    (path.parent / "link.usda").symlink_to(outside)
    (path.parent / "quad.usda").write_text(TEXTURED_QUAD.replace("TEXTURE", "../private.png"))
    with pytest.warns(tr.AssetWarning, match="outside") as caught:
        (mesh,) = list_meshes(tr.load(path))
    assert mesh.material.texture is None and len(caught) == 4
    with pytest.raises(tr.Error, match="refusing to overwrite"):
        tr.Frame({"color": np.zeros((1, 1, 4), np.uint8)}).save(tmp_path / "private.png")
    meshes = list_meshes(tr.load(path, root=tmp_path))
    assert len(meshes) == 6 and sum(each.material.texture is not None for each in meshes) == 1


def test_point_instancers_shapes_colours_and_time_samples(tmp_path):
    body = f"""
    def PointInstancer "row" {{
     rel prototypes = [</row/rod>]
     int[] protoIndices = [0, 0, 0]
     point3f[] positions = [(0, 0, 0), (0, 5, 0), (0, 50, 0)]
     int64[] invisibleIds = [2]
     def Cylinder "rod" {{
      double height = 6
      uniform token axis = "X"
     }}
    }}
    def Mesh "flag" {{
     {QUAD}
     uniform token orientation = "leftHanded"
     color3f[] primvars:displayColor = [(1, 0, 0), (0, 1, 0)] (interpolation = "faceVarying")
     int[] primvars:displayColor:indices = [0, 0, 1, 1]
     float xformOp:rotateZ.timeSamples = {{0: 0, 48: 360}}
     uniform token[] xformOpOrder = ["xformOp:rotateZ"]
    }}
    def Cube "guide" {{
     uniform token purpose = "guide"
     double size = 100
    }}
    """
    scene = tr.load(write_layer(tmp_path / "a.usd", body))
    np.testing.assert_allclose(scene.bounds, [(-3, -1, -1), (3, 6, 1)], atol=1e-6)
    flag = scene.get_node("flag")
    geometry = flag.thing.geometry
    np.testing.assert_allclose(geometry.colors[:, 1], geometry.positions[:, 1] / 2)
    a, b, c = geometry.positions[geometry.triangles[0]]
    assert np.cross(b - a, c - a)[2] < 0
    assert scene.animations[0].duration == 2
    scene.pose(0.5)
    np.testing.assert_allclose(flag.rotation.apply((1, 0, 0)), (0, 1, 0), atol=1e-6)


def test_a_skeleton_and_a_blend_shape(tmp_path):
    identity = "((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1))"
    body = f"""
    def SkelRoot "root" (prepend apiSchemas = ["SkelBindingAPI"]) {{
     rel skel:skeleton = </root/skeleton>
     rel skel:animationSource = </root/clip>
     def Skeleton "skeleton" {{
      uniform token[] joints = ["hip", "hip/head"]
      uniform matrix4d[] bindTransforms = [{identity}, {identity}]
      uniform matrix4d[] restTransforms = [{identity}, {identity}]
     }}
     def SkelAnimation "clip" {{
      uniform token[] joints = ["hip/head"]
      float3[] translations.timeSamples = {{0: [(0, 0, 0)], 24: [(0, 4, 0)]}}
      quatf[] rotations = [(1, 0, 0, 0)]
      half3[] scales = [(1, 1, 1)]
      uniform token[] blendShapes = ["wide"]
      float[] blendShapeWeights.timeSamples = {{0: [0], 24: [1]}}
     }}
     def Mesh "body" (prepend apiSchemas = ["SkelBindingAPI"]) {{
      {QUAD}
      int[] primvars:skel:jointIndices = [0, 0, 1, 1] (interpolation = "vertex")
      float[] primvars:skel:jointWeights = [1, 1, 1, 1] (interpolation = "vertex")
      uniform token[] skel:blendShapes = ["wide"]
      rel skel:blendShapeTargets = [</root/body/wide>]
      def BlendShape "wide" {{
       uniform vector3f[] offsets = [(6, 0, 0)]
       uniform int[] pointIndices = [1]
      }}
     }}
    }}
    """
    scene = tr.load(write_layer(tmp_path / "a.usda", body))
    scene.pose(0.5)
    np.testing.assert_allclose(scene.bounds, [(0, 0, 0), (4, 4, 0)], atol=1e-6)


@pytest.mark.sweep
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
def test_exponential_references_are_an_error(tmp_path):
    body = 'def Cube "level0" {}\n'
    for level in range(1, 12):
        children = [f'def "c{i}" (references = </level{level - 1}>) {{}}' for i in range(10)]
        body += "\n".join([f'def "level{level}" {{', *children, "}\n"])
    with pytest.raises(tr.Error, match="too large"):
        tr.load(write_layer(tmp_path / "a.usda", body))


def test_a_corrupt_binary_layer_is_an_error(tmp_path):
    (path := tmp_path / "a.usdc").write_bytes(b"PXR-USDC\0\x08" + bytes(6) + b"\xff" * 200)
    with pytest.raises(tr.Error, match=r"a\.usdc: .*corrupt"):
        tr.load(path)
