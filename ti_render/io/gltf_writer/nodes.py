"""Writes a scene's hierarchy, lights and cameras."""

import math
from typing import Any

import numpy as np

from ti_render.core import transforms
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.gltf_writer.document import DocumentBuilder
from ti_render.io.gltf_writer.meshes import MeshWriter, NormalGenerator
from ti_render.scene.axes import MODEL_AXES
from ti_render.scene.cameras.models import DEFAULT_SIZE, Camera
from ti_render.scene.drawables import Mesh, NonMeshPrimitives
from ti_render.scene.lights import DirectionalLight, Light, PointLight, SpotLight
from ti_render.scene.materials import ShadowCatcher
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene

_IDENTITY = np.eye(4)
_TOLERANCE = 1e-7  # relative; for shear, and for an off-centre projection
_LIGHTS_EXTENSION = "KHR_lights_punctual"
# glTF requires clip planes. These are in units of the distance to the scene's farthest corner.
_DEFAULT_NEAR, _DEFAULT_FAR = 1e-3, 10


def encode_scene(scene: Scene, generate_normals: NormalGenerator) -> tuple[list[bytes], list[str]]:
    """Return the pieces of a GLB file, and descriptions of what it lacks."""
    scene.refresh()
    document = DocumentBuilder()
    meshes, roots = MeshWriter(document, generate_normals), list[int]()
    stack = [(node, roots) for node in reversed(scene.nodes) if node.parent is None]
    while stack:
        node, siblings = stack.pop()
        if node.visible:
            item = _append_node(document, siblings, node.matrix, str(node.name))
            _attach_object(document, meshes, item, node)
            stack += [(child, item.children) for child in reversed(node.children)]
    if not document.root.meshes:
        raise Error("cannot save a scene that has no visible meshes, points, lines or spheres")
    bounds = scene.bounds if scene.cameras else np.zeros((2, 3))
    for camera in scene.cameras:
        _append_camera(document, roots, camera, bounds)
    if scene.up != "y":
        children, roots = roots, []
        y_up_from_world = transforms.transform(rotation=np.array(MODEL_AXES[scene.up]))
        _append_node(document, roots, y_up_from_world, "y_up").children += children
    if scene.animations:
        document.omit("animations")
    if scene.environment is not None or scene.ambient.any():
        document.omit("ambient and environment light")
    document.root.scene = document.append("scenes", document.schema.Scene(nodes=roots))
    return document.encode(), list(document.omissions)


def _append_node(
    document: DocumentBuilder, siblings: list[int], matrix: Array, name: str = ""
) -> Any:
    """Add a node to `siblings`, and return it. A shear, which glTF forbids, takes two nodes."""
    products = matrix[:3, :3].T @ matrix[:3, :3]
    lengths = np.sqrt(products.diagonal())
    if (np.abs(np.triu(products, 1)) > _TOLERANCE * np.outer(lengths, lengths)).any():
        left, scales, right = np.linalg.svd(matrix[:3, :3])
        outer, matrix = matrix.copy(), np.eye(4)
        outer[:3, :3], matrix[:3, :3] = left * scales, right
        siblings = _append_trs_node(document, siblings, outer, "").children
    return _append_trs_node(document, siblings, matrix, name)


def _append_trs_node(
    document: DocumentBuilder, siblings: list[int], matrix: Array, name: str
) -> Any:
    item = document.schema.Node(name=name)
    if not np.array_equal(matrix, _IDENTITY):
        rotation, scale = transforms.decompose_rotation_scale(matrix)
        item.translation, item.scale = matrix[:3, 3].tolist(), scale.tolist()
        item.rotation = np.asarray(rotation).tolist()
    siblings.append(document.append("nodes", item))
    return item


def _attach_object(document: DocumentBuilder, meshes: MeshWriter, item: Any, node: Node) -> None:
    """Put the node's drawable or light on `item`, or on a child if it needs its own transform."""
    scene_object = node.thing
    if isinstance(scene_object, Light):
        _attach_light(document, item, scene_object)
    elif not isinstance(scene_object, Mesh | NonMeshPrimitives):
        if scene_object is not None:
            document.omit(type(scene_object).__name__)
    elif isinstance(scene_object.material, ShadowCatcher):
        document.omit("shadow catchers")
    elif (mesh := meshes.write(scene_object)) is not None:
        if mesh.origin.any():
            item = _append_node(document, item.children, transforms.transform(mesh.origin))
        item.mesh = mesh.mesh_index


def _attach_light(document: DocumentBuilder, item: Any, light: Light) -> None:
    peak, matrix = max(float(light.color.max()), 1.0), np.eye(4)
    definition: dict[str, Any] = {"type": "directional", "intensity": light.intensity * peak}
    definition["color"] = (light.color / peak).tolist()
    if isinstance(light, DirectionalLight | SpotLight):
        up = np.eye(3)[np.abs(light.direction).argmin()]
        matrix = np.linalg.inv(transforms.compute_look_at_matrix(np.zeros(3), light.direction, up))
    if isinstance(light, PointLight):
        definition["type"], matrix[:3, 3] = "point", light.position
        definition |= {"range": light.range} if light.range else {}
    if isinstance(light, SpotLight):
        if light.outer_degrees > 90:
            document.omit("the part of a spot light's cone beyond 90 degrees")
        outer = math.radians(min(max(light.outer_degrees, 1e-3), 90))
        inner = min(math.radians(light.inner_degrees), 0.999999 * outer)  # it must be smaller
        definition |= {"type": "spot", "spot": {"innerConeAngle": inner, "outerConeAngle": outer}}
    name = document.use_extension(_LIGHTS_EXTENSION)
    lights = document.root.extensions.setdefault(name, {"lights": []})["lights"]
    if not np.array_equal(matrix, _IDENTITY):
        item = _append_node(document, item.children, matrix)
    item.extensions[name] = {"light": len(lights)}
    lights.append(definition)


def _append_camera(
    document: DocumentBuilder, roots: list[int], camera: Camera, bounds: Array
) -> None:
    lens = camera.compute_lens(camera.size or DEFAULT_SIZE)
    x_scale, y_scale = lens.ndc_from_view.diagonal()[:2].tolist()
    off_diagonal = lens.ndc_from_view[:2] * (1 - np.eye(2, 4))
    if lens.distortion is not None or np.abs(off_diagonal).max() > _TOLERANCE * min(
        x_scale, y_scale
    ):
        document.omit("cameras that are off-centre, mirrored or distorted")
        return
    world_from_view = np.linalg.inv(camera.view_from_world())
    max_distance = float(np.linalg.norm(np.abs(bounds - world_from_view[:3, 3]).max(axis=0))) or 1.0
    schema = document.schema
    if lens.is_perspective:
        near = lens.near or _DEFAULT_NEAR * min(max_distance, lens.far or max_distance)
        aspect_ratio = y_scale / x_scale if camera.size else None
        projection = schema.Perspective(
            aspectRatio=aspect_ratio, yfov=2 * math.atan(1 / y_scale), znear=near, zfar=lens.far
        )
        definition = schema.Camera(type="perspective", perspective=projection)
    else:
        near = max(lens.near or 0, 0)
        far = lens.far or near + _DEFAULT_FAR * max_distance
        projection = schema.Orthographic(xmag=1 / x_scale, ymag=1 / y_scale, znear=near, zfar=far)
        definition = schema.Camera(type="orthographic", orthographic=projection)
    _append_node(document, roots, world_from_view).camera = document.append("cameras", definition)
