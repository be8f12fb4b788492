"""Builds small COLLADA and 3MF files from XML fragments."""

import io
import zipfile

import numpy as np
from PIL import Image

UNIT_SQUARE = "0 0 0 1 0 0 1 1 0 0 1 0"
VERTEX_INPUT = '<input semantic="VERTEX" source="#vertices" offset="0"/>'
_3MF_SCHEMAS = "http://schemas.microsoft.com/3dmanufacturing"
_OPC_SCHEMAS = "http://schemas.openxmlformats.org/package/2006"


def encode_png(pixels):
    stream = io.BytesIO()
    Image.fromarray(np.array(pixels, np.uint8)).save(stream, "PNG")
    return stream.getvalue()


def encode_zip(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return stream.getvalue()


def format_source(name, values, parameters="XYZ", array="float_array", stride=None):
    stride = stride or len(parameters)
    declarations = "".join(f'<param name="{each}"/>' if each else "<param/>" for each in parameters)
    return (
        f'<source id="{name}"><{array} id="{name}-array">{values}</{array}><technique_common>'
        f'<accessor source="#{name}-array" stride="{stride}">{declarations}</accessor>'
        "</technique_common></source>"
    )


def format_instance(tag="instance_geometry", url="#quad", contents=""):
    return (
        f'<{tag} url="{url}">{contents}<bind_material><technique_common>'
        '<instance_material symbol="slot" target="#material">'
        '<bind_vertex_input semantic="UV" input_semantic="TEXCOORD" input_set="1"/>'
        f"</instance_material></technique_common></bind_material></{tag}>"
    )


def format_collada(
    *,
    asset="",
    libraries="",
    parameters="",
    shader="<lambert><diffuse><color>1 0 0 1</color></diffuse></lambert>",
    positions=UNIT_SQUARE,
    sources="",
    inputs="",
    primitive=None,
    nodes=None,
    version="1.4.1",
):
    """A square with one material. `positions` is numbers or a `<source>`; the rest is XML."""
    if primitive is None:
        primitive = (
            f'<triangles material="slot">{VERTEX_INPUT}{inputs}'
            '<input semantic="TEXCOORD" source="#uvs" offset="0" set="1"/>'
            "<p>0 1 2 0 2 3</p></triangles>"
        )
    return f"""<?xml version="1.0"?>
<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="{version}">
<asset>{asset}</asset>{libraries}
<library_effects><effect id="effect"><profile_COMMON>{parameters}
<technique sid="common">{shader}</technique></profile_COMMON></effect></library_effects>
<library_materials><material id="material"><instance_effect url="#effect"/></material>
</library_materials><library_geometries><geometry id="quad"><mesh><!-- a comment -->
{positions if positions.startswith("<") else format_source("positions", positions)}
{format_source("uvs", "0 0 1 0 1 1 0 1", "ST")}{sources}
<vertices id="vertices"><input semantic="POSITION" source="#positions"/></vertices>
{primitive}</mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="scene">
{f'<node name="square">{format_instance()}</node>' if nodes is None else nodes}
</visual_scene></library_visual_scenes><scene><instance_visual_scene url="#scene"/></scene>
</COLLADA>"""


def format_3mf_quad(attributes="", triangle_attributes=("", ""), object_id=20):
    corners = np.array(UNIT_SQUARE.split()).reshape(4, 3)
    vertices = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in corners)
    return (
        f'<object id="{object_id}" {attributes}><mesh><vertices>{vertices}</vertices><triangles>'
        f'<triangle v1="0" v2="1" v3="2" {triangle_attributes[0]}/>'
        f'<triangle v1="0" v2="2" v3="3" {triangle_attributes[1]}/></triangles></mesh></object>'
    )


def format_3mf_model(resources, build='<item objectid="20"/>', unit="millimeter"):
    return (
        f'<?xml version="1.0" encoding="UTF-8"?><model unit="{unit}" '
        f'xmlns="{_3MF_SCHEMAS}/core/2015/02" xmlns:m="{_3MF_SCHEMAS}/material/2015/02" '
        f'xmlns:p="{_3MF_SCHEMAS}/production/2015/06" '
        f'xmlns:b="{_3MF_SCHEMAS}/beamlattice/2017/02">'
        f"<resources>{resources}</resources><build>{build}</build></model>"
    )


def encode_3mf(model, parts=None):
    """`parts` are further models and PNG textures, by their paths."""

    def format_relationships(paths):
        relationships = "".join(
            f'<Relationship Id="r{index}" Target="/{path}" '
            f'Type="{_3MF_SCHEMAS}/2013/01/{"3dtexture" if path.endswith("png") else "3dmodel"}"/>'
            for index, path in enumerate(paths)
        )
        return (
            f'<Relationships xmlns="{_OPC_SCHEMAS}/relationships">{relationships}</Relationships>'
        )

    content_types = {
        "rels": "application/vnd.openxmlformats-package.relationships+xml",
        "model": "application/vnd.ms-package.3dmanufacturing-3dmodel+xml",
        "png": "image/png",
    }
    defaults = "".join(
        f'<Default Extension="{key}" ContentType="{value}"/>'
        for key, value in content_types.items()
    )
    members = {
        "[Content_Types].xml": f'<Types xmlns="{_OPC_SCHEMAS}/content-types">{defaults}</Types>',
        "_rels/.rels": format_relationships(["3D/3dmodel.model"]),
        "3D/3dmodel.model": model,
    }
    if parts:
        members |= {"3D/_rels/3dmodel.model.rels": format_relationships(parts), **parts}
    return encode_zip(members)


def format_skin(joint="bone", source="#quad"):
    """Vertices 0 and 1 stay in the bind shape, 2 follows the joint, and 3 does so by half."""
    inverse_bind = "1 0 0 -1 0 1 0 0 0 0 1 0 0 0 0 1"
    return f"""<controller id="skin"><skin source="{source}">
<bind_shape_matrix>2 0 0 0 0 2 0 0 0 0 2 0 0 0 0 1</bind_shape_matrix>
{format_source("joints", joint, ["JOINT"], "Name_array")}
{format_source("binds", inverse_bind, ["TRANSFORM"], stride=16)}
{format_source("weights", "1 0.25", ["WEIGHT"])}
<joints><input semantic="JOINT" source="#joints"/>
<input semantic="INV_BIND_MATRIX" source="#binds"/></joints>
<vertex_weights><input semantic="JOINT" source="#joints" offset="0"/>
<input semantic="WEIGHT" source="#weights" offset="1"/>
<vcount>0 1 1 2</vcount><v>-1 0 0 0 0 1 -1 1</v></vertex_weights></skin></controller>"""


def format_animation(target, times, values, interpolation="LINEAR", name="animation", **tangents):
    """`tangents` are the numbers of `IN_TANGENT` and `OUT_TANGENT`."""
    arrays = {"INPUT": times, "OUTPUT": values, "INTERPOLATION": interpolation, **tangents}
    sources = "".join(
        format_source(name + key, text, "X", "Name_array" if text[0].isalpha() else "float_array")
        for key, text in arrays.items()
    )
    inputs = "".join(f'<input semantic="{key}" source="#{name}{key}"/>' for key in arrays)
    return (
        f'<library_animations><animation id="{name}"><animation>{sources}'
        f'<sampler id="{name}-sampler">{inputs}</sampler>'
        f'<channel source="#{name}-sampler" target="{target}"/>'
        "</animation></animation></library_animations>"
    )


def format_light(kind, parameters):
    return (
        f'<library_lights><light id="{kind}"><technique_common><{kind}>{parameters}</{kind}>'
        "</technique_common></light></library_lights>"
    )


def format_camera(kind, parameters):
    return (
        f'<library_cameras><camera id="camera"><optics><technique_common><{kind}>{parameters}'
        f"</{kind}></technique_common></optics></camera></library_cameras>"
    )


SKINNED_NODES = (
    '<node id="rig"><node sid="bone"><translate sid="move">1 0 4</translate></node></node>'
    '<node name="body">'
    f"{format_instance('instance_controller', '#skin', '<skeleton>#rig</skeleton>')}</node>"
)
