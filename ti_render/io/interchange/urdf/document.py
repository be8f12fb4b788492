"""Parses a URDF file into yourdfpy's records of links, joints and materials."""

import io
from typing import Any

from ti_render.core import optional_imports
from ti_render.core.errors import Error
from ti_render.io.files import ModelFiles
from ti_render.io.interchange.libraries import translate_library_errors

# Drawing needs none of these, so an invalid one does not reject the file.
_UNUSED_ELEMENTS = ("inertial", "dynamics", "calibration", "safety_controller")
# Real files have these: Gazebo's undeclared `sensor:` prefix, text before the XML declaration,
# and `--` in a comment.
_TOLERATED_ERRORS = ("NS_ERR_UNDEFINED_NAMESPACE", "ERR_RESERVED_XML_NAME", "ERR_HYPHEN_IN_COMMENT")
_SHAPES = ("box", "cylinder", "sphere", "mesh")
# yourdfpy reports a missing one as a bare `KeyError` or `AttributeError`. Each is an XPath.
_REQUIRED_MEMBERS = {
    "link": ("@name",),
    "joint": ("@name", "parent/@link", "child/@link"),
    "link/visual/geometry/box": ("@size",),
    "link/visual/geometry/cylinder": ("@radius", "@length"),
    "link/visual/geometry/sphere": ("@radius",),
}
_EXPAND_HINT = "expand it first, with `xacro robot.urdf.xacro > robot.urdf`"


def parse_robot(data: bytes, files: ModelFiles) -> Any:
    """Return a `yourdfpy.Robot`. If no link has a visual, collision shapes become the visuals."""
    yourdfpy = optional_imports.import_optional("yourdfpy", "urdf", "a URDF file")
    etree = optional_imports.import_optional("lxml.etree", "urdf", "a URDF file")
    # yourdfpy's own parser would load a truncated file as a robot with fewer links.
    parser = etree.XMLParser(
        resolve_entities=False, remove_comments=True, remove_pis=True, recover=True
    )
    with translate_library_errors("truncated, or not valid XML"):
        root = etree.fromstring(data.lstrip(), parser)
    for entry in parser.error_log.filter_from_errors():
        if entry.type_name not in _TOLERATED_ERRORS:
            raise Error(f"truncated, or not valid XML: line {entry.line}: {entry.message.strip()}")
    if root is None:
        raise Error("not valid XML: it has no root element")
    if root.tag.rpartition("}")[2] != "robot":
        raise Error(f"not a URDF file: its root element is <{root.tag}>")
    has_macros = any("xacro" in each.tag for each in root.iter(etree.Element))
    has_expressions = root.xpath("(link | joint | material)//@*[contains(., '${')]")
    if has_expressions or (has_macros and root.find("{*}link") is None):
        raise Error(f"it holds xacro macros: {_EXPAND_HINT}")
    if has_macros:
        files.add_warning(f"its xacro elements are skipped: {_EXPAND_HINT}")
    robot = etree.Element("robot", name="")
    robot.extend(root.iterchildren("{*}link", "{*}joint", "{*}material"))
    etree.strip_elements(robot, etree.Entity, *_UNUSED_ELEMENTS)
    for element in list(robot.iter(etree.Element)):
        element.tag = element.tag.rpartition("}")[2].replace(":", "_")
        for attribute in [name for name in element.attrib if ":" in name]:
            del element.attrib[attribute]
    _select_visuals(robot, files)
    _check_required_members(robot)
    with translate_library_errors("not a valid URDF file"):
        stream = io.BytesIO(etree.tostring(robot))
        return yourdfpy.URDF.load(stream, build_scene_graph=False, load_meshes=False).robot


def _select_visuals(robot: Any, files: ModelFiles) -> None:
    """Leave each link with only the shapes to draw, as `visual` elements."""
    has_visuals = robot.find("link/visual") is not None
    for collision in robot.findall("link/collision"):
        for mesh in collision.iter("mesh"):
            files.protect_file(mesh.get("filename", ""))
        if has_visuals:
            collision.getparent().remove(collision)
        else:
            collision.tag = "visual"
    for visual in robot.findall("link/visual"):
        if (shape := visual.find("geometry/*")) is None or shape.tag not in _SHAPES:
            link, cause = visual.getparent(), "no" if shape is None else f"a <{shape.tag}> as its"
            files.add_warning(
                f"link '{link.get('name')}': a visual with {cause} geometry is skipped"
            )
            link.remove(visual)


def _check_required_members(robot: Any) -> None:
    for path, members in _REQUIRED_MEMBERS.items():
        for member in members:
            for element in robot.xpath(f"{path}[not({member})]"):
                name = member.replace("/@", " ").removeprefix("@")
                raise Error(
                    f"not a valid URDF file: line {element.sourceline}: "
                    f"<{element.tag}> has no {name}"
                )
