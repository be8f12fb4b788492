"""Reads USD's time samples as one clip, and `UsdSkel` skeletons, skins and blend shapes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ti_render.core import transforms
from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.io import repair
from ti_render.io.interchange import polygon_meshes
from ti_render.io.interchange.instancing import ExpansionBudget
from ti_render.io.interchange.polygon_meshes import PolygonMesh
from ti_render.io.interchange.usd.library import (
    Usd,
    UsdGeom,
    UsdSkel,
    convert_array,
    convert_matrices,
)
from ti_render.scene.animation.clips import Animation, Channel, Curve
from ti_render.scene.animation.constraints import Skin
from ti_render.scene.animation.keyframes import Keyframes
from ti_render.scene.geometry import Geometry
from ti_render.scene.node import Node
from ti_render.scene.scene import Scene

_KEY_BYTES = 256


class Timeline:
    """Collects the tracks of the stage's clip.

    Attributes:
        start: The time code of the rest pose, and of the clip's time 0.
    """

    def __init__(self, stage: Any, budget: ExpansionBudget) -> None:
        self._budget = budget
        self._range = stage.GetStartTimeCode(), stage.GetEndTimeCode()
        self._codes_per_second = stage.GetTimeCodesPerSecond()
        self._codes_per_frame = self._codes_per_second / (stage.GetFramesPerSecond() or 24)
        if not (0 < self._codes_per_second < math.inf and 0 < self._codes_per_frame < math.inf):
            raise Error("timeCodesPerSecond and framesPerSecond must be positive")
        self.start = Usd.TimeCode(self._range[0])
        self._tracks: dict[Channel, Curve] = {}
        self._duration = max(self._range[1] - self._range[0], 0.0) / self._codes_per_second

    def list_frames(self, sample_codes: Sequence[float]) -> list[float]:
        """Add a time code for each frame between the samples: USD interpolates Euler angles."""
        first, last = sample_codes[0], sample_codes[-1]
        if self._range[1] > self._range[0]:
            first, last = np.clip([first, last], *self._range)
        frame_count = (last - first) / self._codes_per_frame
        key_count = math.ceil(frame_count) + len(sample_codes)
        self._budget.reserve(_KEY_BYTES * key_count, "an animation")
        frames = np.linspace(first, last, math.ceil(frame_count) + 1)
        return list(np.union1d(frames, np.clip(sample_codes, first, last)).tolist())

    def add_track(self, target: Any, attribute: str, codes: Sequence[float], values: Array) -> None:
        if not repair.is_finite(values):
            raise Error(f"an animated {attribute} is NaN or out of range")
        times = (np.array(codes) - self._range[0]) / self._codes_per_second
        interpolation = "STEP" if values.dtype == bool else "LINEAR"
        curve = Keyframes(times, values, interpolation, attribute == "rotation")
        self._tracks[Channel(target, attribute)] = curve
        if self._range[1] <= self._range[0]:
            self._duration = max(self._duration, float(times[-1]))

    def add_matrix_track(self, node: Node, codes: Sequence[float], matrices: Array) -> None:
        if (matrices == node.matrix).all():
            return
        rotations, scales = zip(*map(transforms.decompose_rotation_scale, matrices), strict=True)
        self.add_track(node, "position", codes, matrices[:, :3, 3].copy())
        self.add_track(node, "rotation", codes, np.array(rotations))
        self.add_track(node, "scale", codes, np.array(scales))

    def read_prim_tracks(self, prim: Any, node: Node) -> None:
        if (xformable := UsdGeom.Xformable(prim)) and len(codes := xformable.GetTimeSamples()) > 1:
            codes = self.list_frames(codes)
            matrices = [xformable.GetLocalTransformation(code) for code in codes]
            self.add_matrix_track(node, codes, convert_matrices(matrices))
        if imageable := UsdGeom.Imageable(prim):
            visibility = imageable.GetVisibilityAttr()
            if len(codes := visibility.GetTimeSamples()) > 1:
                flags = [visibility.Get(code) != "invisible" for code in codes]
                self.add_track(node, "visible", codes, np.array(flags))

    def build_clips(self) -> list[Animation]:
        return [Animation("", self._duration, self._tracks)] if self._tracks else []


class Rigs:
    """Gives each joint a node, and binds the skinned meshes to those."""

    def __init__(self, scene: Scene, timeline: Timeline, budget: ExpansionBudget) -> None:
        self._scene, self._timeline, self._budget = scene, timeline, budget
        self._cache = UsdSkel.Cache()
        self._skeleton_nodes: dict[Any, tuple[Node, list[Node]]] = {}
        self._meshes: list[tuple[Any, Node, list[Geometry]]] = []

    def add_prim(self, prim: Any, node: Node) -> None:
        """Call it for each prim, in preorder."""
        if prim.IsA(UsdSkel.Root):
            self._cache.Populate(UsdSkel.Root(prim), Usd.TraverseInstanceProxies())
        elif prim.IsA(UsdSkel.Skeleton) and (query := self._get_skeleton_query(prim)):
            self._skeleton_nodes[prim] = node, self._add_joints(query, node)

    def read_deformation(self, prim: Any, mesh: PolygonMesh) -> None:
        if not (skinning := self._cache.GetSkinningQuery(prim)):
            return
        vertex_count = len(mesh.positions.values)
        if skinning.HasJointInfluences() and vertex_count:
            width = skinning.GetNumInfluencesPerComponent()
            self._budget.reserve(8 * vertex_count * width, "a skin")
            if influences := skinning.ComputeVaryingJointInfluences(vertex_count):
                mesh.joints = convert_array(influences[0], np.int64, width)
                mesh.joint_weights = convert_array(influences[1], np.float64, width)
        if skinning.HasBlendShapes():
            paths = skinning.GetBlendShapeTargetsRel().GetTargets()
            self._budget.reserve(12 * vertex_count * len(paths), "morph targets")
            mesh.morph_positions = np.zeros((len(paths), vertex_count, 3), np.float32)
            for target, path in zip(mesh.morph_positions, paths, strict=True):
                if shape := UsdSkel.BlendShape.Get(prim.GetStage(), path):
                    offsets = convert_array(shape.GetOffsetsAttr().Get(), np.float32, 3)
                    rows = convert_array(shape.GetPointIndicesAttr().Get(), np.int64)
                    target[rows if len(rows) else slice(len(offsets))] = offsets

    def add_mesh(self, prim: Any, node: Node, geometries: list[Geometry]) -> None:
        if geometries and self._cache.GetSkinningQuery(prim):
            self._meshes.append((prim, node, geometries))

    def build_skins(self) -> list[Skin]:
        """Also adds the tracks of the blend shapes."""
        skins = []
        for prim, node, geometries in self._meshes:
            skeleton = UsdSkel.BindingAPI(prim).GetInheritedSkeleton().GetPrim()
            if skeleton not in self._skeleton_nodes:
                continue
            skinning, query = self._cache.GetSkinningQuery(prim), self._get_skeleton_query(skeleton)
            if geometries[0].morph_positions is not None and query.GetAnimQuery():
                self._read_morph_weights(skinning, query.GetAnimQuery(), geometries)
            if geometries[0].joints is not None:
                skins.append(self._build_skin(skinning, query, node, geometries))
        return skins

    def _get_skeleton_query(self, prim: Any) -> Any:
        return self._cache.GetSkelQuery(UsdSkel.Skeleton(prim))

    def _add_joints(self, query: Any, skeleton_node: Node) -> list[Node]:
        if (pose := query.ComputeJointLocalTransforms(self._timeline.start)) is None or not pose:
            return []
        joints: list[Node] = []
        parent_indices = query.GetTopology().GetParentIndices()
        for path, parent_index, matrix in zip(
            query.GetJointOrder(), parent_indices, convert_matrices(pose), strict=True
        ):
            parent = joints[parent_index] if parent_index >= 0 else skeleton_node
            name = str(path).rpartition("/")[2]
            joints.append(
                polygon_meshes.add_node(self._scene, [], name, matrix, parent, self._budget)
            )
        animation = query.GetAnimQuery()
        if animation and len(codes := animation.GetJointTransformTimeSamples()) > 1:
            self._budget.reserve(_KEY_BYTES * len(codes) * len(joints), "an animation")
            poses = convert_matrices([query.ComputeJointLocalTransforms(code) for code in codes])
            for index, joint in enumerate(joints):
                self._timeline.add_matrix_track(joint, codes, poses[:, index])
        return joints

    def _build_skin(
        self, skinning: Any, query: Any, node: Node, geometries: list[Geometry]
    ) -> Skin:
        skeleton_node, joints = self._skeleton_nodes[query.GetPrim()]
        names = [str(path) for path in query.GetJointOrder()]
        order = [names.index(name) for name in skinning.GetJointOrder() or names]
        bind_matrices = query.GetSkeleton().GetBindTransformsAttr().Get() or ()
        max_joint = max(each.joints.max() for each in geometries if each.joints is not None)
        if not len(joints) == len(bind_matrices) == len(names) or max_joint >= len(order):
            raise Error(f"mesh '{node.name}': its joints do not match its skeleton's transforms")
        self._budget.reserve(512 * len(order) * len(geometries), "a skin")
        world_from_mesh = convert_matrices(skinning.GetGeomBindTransform())
        joint_from_mesh = np.linalg.pinv(convert_matrices(bind_matrices))[order] @ world_from_mesh
        return Skin(node, [joints[i] for i in order], joint_from_mesh, geometries, skeleton_node)

    def _read_morph_weights(
        self, skinning: Any, animation: Any, geometries: list[Geometry]
    ) -> None:
        animated_names, names = animation.GetBlendShapeOrder(), skinning.GetBlendShapeOrder()

        def compute_weights(time: Any) -> list[float]:
            values = animation.ComputeBlendShapeWeights(time) or ()
            weights = dict(zip(animated_names, values, strict=False))
            return [weights.get(name, 0.0) for name in names]

        codes = animation.GetBlendShapeWeightTimeSamples()
        self._budget.reserve(8 * len(codes) * len(names), "an animation")
        keys = np.array([compute_weights(code) for code in codes])
        for geometry in geometries:
            geometry.morph_weights = compute_weights(self._timeline.start)
            if len(codes) > 1:
                self._timeline.add_track(geometry, "morph_weights", codes, keys)
