"""Reads an MJCF model as an ordinary scene, in its default pose."""

import math
from typing import Any

import numpy as np

from ti_render.core.color import decode_srgb
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io.files import ModelFiles
from ti_render.io.mjcf import assets, primitives
from ti_render.io.mjcf.assets import GeomPart, ModelAssets
from ti_render.io.mjcf.bundle import ModelBundle
from ti_render.io.mjcf.deformables import capture_deformables
from ti_render.io.mjcf.structs import SceneStructs, mujoco
from ti_render.scene.animation.joints import Joint
from ti_render.scene.cameras.models import Camera
from ti_render.scene.drawables import Mesh
from ti_render.scene.environment import Environment
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import PhongMaterial
from ti_render.scene.node import Node
from ti_render.scene.phong_conversion import convert_specular
from ti_render.scene.scene import Scene

_FLOOR_HALF_SIZE = 2.0  # of an infinite plane, in model extents
_MAX_SKY_FACE_SIZE = 512
_LIGHT_SPECULAR = 0.3  # MuJoCo's default
_SCALAR_JOINTS = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)


def read(data: bytes, files: ModelFiles) -> Scene:
    bundle = ModelBundle(files)
    xml = bundle.add_model(data, files.model_path.absolute().parent.resolve())
    # The default handler prints, and appends to MUJOCO_LOG.TXT in the working directory.
    previous_handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(files.add_warning)
    try:
        return _convert_model(mujoco.MjModel.from_xml_string(xml, bundle.assets))
    except (ValueError, mujoco.FatalError) as cause:
        raise Error(f"MuJoCo cannot compile it: {' '.join(str(cause).split())}") from None
    finally:
        mujoco.set_mju_user_warning(previous_handler)


def _convert_model(model: Any) -> Scene:
    data, camera = mujoco.MjData(model), mujoco.MjvCamera()
    mujoco.mj_fwdKinematics(model, data)
    mujoco.mjv_defaultFreeCamera(model, camera)
    capacity = 1000 + model.ngeom + model.nsite + 20 * model.nwrap
    structs = SceneStructs(mujoco.MjvScene(model, capacity))
    categories = int(mujoco.mjtCatBit.mjCAT_STATIC) | int(mujoco.mjtCatBit.mjCAT_DYNAMIC)
    mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, camera, categories, structs.scene)
    model_assets = ModelAssets(model)
    scene = Scene(_convert_skybox(model_assets), up="z")
    body_nodes = _add_bodies(scene, model)
    _add_geoms(scene, model_assets, data, structs, body_nodes)
    if not scene.triangle_count:
        raise Error("it has no visible geom: MuJoCo shows geom groups 0 to 2")
    scene.cameras = [_convert_camera(model, data, camera)]
    camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
    for camera.fixedcamid in range(model.ncam):
        scene.cameras += [_convert_camera(model, data, camera)]
    return scene


def _make_matrix(position: Array, quaternion: Any = (1, 0, 0, 0)) -> Array:
    rotation, matrix = np.empty(9), np.eye(4)
    mujoco.mju_quat2Mat(rotation, np.asarray(quaternion, np.float64))
    matrix[:3, :3], matrix[:3, 3] = rotation.reshape(3, 3), position
    return matrix


def _add_bodies(scene: Scene, model: Any) -> list[Node]:
    """Add a node for each body, under a node for each of its hinges and sliders."""
    nodes: list[Node] = []
    for body in map(model.body, range(model.nbody)):
        parent = nodes[body.parentid[0]] if nodes else None
        matrix = _make_matrix(body.pos, body.quat)
        for index in range(body.jntadr[0], body.jntadr[0] + body.jntnum[0]):
            if model.jnt_type[index] in _SCALAR_JOINTS:
                parent = scene.add(parent=parent)
                anchor = model.jnt_pos[index]
                scene.add_joints(
                    [_create_joint(model, index, parent, matrix @ _make_matrix(anchor))]
                )
                matrix = _make_matrix(-anchor)
        nodes.append(scene.add(matrix=matrix, parent=parent, name=body.name, label=body.id))
    return nodes


def _create_joint(model: Any, index: int, node: Node, matrix: Array) -> Joint:
    """`matrix` is that of `node` at the joint's `qpos0`, so that positions equal `qpos`."""
    limits = tuple(model.jnt_range[index]) if model.jnt_limited[index] else (-math.inf, math.inf)
    name, reference = model.joint(index).name, float(model.qpos0[model.jnt_qposadr[index]])
    is_prismatic = model.jnt_type[index] == int(mujoco.mjtJoint.mjJNT_SLIDE)
    for position in -reference, reference:
        joint = Joint(
            name or f"joint_{index}", node, matrix, model.jnt_axis[index], is_prismatic, limits
        )
        joint.set_position(position)
        matrix = node.matrix
    return joint


def _add_geoms(
    scene: Scene, model_assets: ModelAssets, data: Any, structs: SceneStructs, bodies: list[Node]
) -> None:
    model, geoms = model_assets.model, structs.geoms
    deformables = capture_deformables(model, structs.scene, geoms)
    body_ids = {
        int(mujoco.mjtObj.mjOBJ_GEOM): model.geom_bodyid,
        int(mujoco.mjtObj.mjOBJ_SITE): model.site_bodyid,
    }
    materials: dict[object, PhongMaterial] = {}
    for index, geom in enumerate(geoms):
        kind, object_id = int(geom["objtype"]), int(geom["objid"])
        body = bodies[body_ids[kind][object_id] if kind in body_ids else 0]
        position, rotation = geom["pos"], geom["mat"].reshape(3, 3)
        if index in deformables:
            geometry = model_assets.make_deformed_geometry(geom, deformables[index])
            parts, position = [GeomPart(geometry, assets.UNSCALED)], np.zeros(3)
        else:
            parts = model_assets.get_parts(geom)
        if geom["type"] == assets.PLANE and geom["size"][:2].min() <= 0:
            position = data.geom_xpos[object_id]
            center = (model.stat.center - position) @ rotation
            parts = [_crop_plane(parts[0], center, _FLOOR_HALF_SIZE * model.stat.extent, geom)]
        for geometry, sizing in parts:
            world_matrix = assets.compute_part_matrices(
                np.array([sizing]), geom["size"][None], position[None], rotation[None]
            )[0]
            texture = None if geometry.uvs is None else model_assets.get_geom_texture(geom)
            key = texture, *geom["rgba"], *geom[["emission", "specular", "shininess"]].tolist()
            if key not in materials:
                materials[key] = _convert_material(geom, texture)
            node = scene.add(
                Mesh(geometry, materials[key]),
                matrix=np.linalg.solve(body.world_matrix, world_matrix),
                parent=body,
                name=mujoco.mj_id2name(model, kind, object_id) or "",
            )
            if body is not bodies[0]:
                node._record.owner_id = body.id  # so that a body is one object


def _crop_plane(part: GeomPart, center: Array, half_size: float, geom: Any) -> GeomPart:
    """Return a rectangle of an infinite plane, round the local point `center`."""
    square, is_finite = primitives.make_square(primitives.Quality(3, 2, 1)), geom["size"][:2] > 0
    half_sizes = np.where(is_finite, geom["size"][:2], half_size)
    positions = square.positions * (*half_sizes, 0) + (*(center[:2] * ~is_finite), 0)
    uvs = part.geometry.uvs
    if uvs is not None:
        points = np.insert(part.geometry.positions[:, :2], 2, 1, axis=1)
        uvs = np.insert(positions[:, :2], 2, 1, axis=1) @ np.linalg.lstsq(points, uvs)[0]
    return part._replace(geometry=Geometry(positions, square.triangles, square.normals, uvs))


def _convert_material(geom: Any, texture: assets.ModelTexture | None) -> PhongMaterial:
    rgba = geom["rgba"].astype(np.float64).clip(0, 1)
    color, image = decode_srgb(rgba[:3]), texture.texture if texture else None
    emission = color * decode_srgb(np.clip(geom["emission"], 0, 1))
    highlight = np.full(3, _LIGHT_SPECULAR * max(float(geom["specular"]), 0))
    return PhongMaterial(
        color,
        image,
        opacity=rgba[3] if assets.is_transparent(geom) else 1.0,
        emission=emission,
        emission_texture=image if emission.any() else None,
        **convert_specular(highlight, 128 * float(geom["shininess"])),
    )


def _convert_skybox(model_assets: ModelAssets) -> Environment | None:
    if (index := model_assets.find_skybox()) is None or model_assets.model.tex_nchannel[index] < 3:
        return None
    pixels = mujoco.mj_loadTexture(model_assets.model, index)[0]
    size = pixels.shape[1]
    step = -(-size // _MAX_SKY_FACE_SIZE)
    faces = pixels.reshape(-1, size, size, pixels.shape[2])[:, ::step, ::step]
    return Environment.from_cube(list(np.broadcast_to(faces, (6, *faces.shape[1:]))))


def _convert_camera(model: Any, data: Any, camera: Any) -> Camera:
    """Return the `MjvCamera`'s pose and vertical field of view."""
    view = mujoco.mjv_camera2GLCamera(model, data, camera)
    distance = camera.distance if camera.type == mujoco.mjtCamera.mjCAMERA_FREE else 1
    eye, height = view.pos.astype(np.float64), view.frustum_top - view.frustum_bottom
    target = eye + view.forward * (distance or 1)
    if view.orthographic:
        return Camera.orthographic(eye, target, view.up, height)
    fov = math.degrees(2 * math.atan(height / 2 / view.frustum_near))
    return Camera.perspective(eye, target, view.up, fov)
