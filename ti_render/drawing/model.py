"""Flattens a scene's triangles and lines into one set of arrays in view space."""

from typing import NamedTuple

import numpy as np

from ti_render.core.errors import Error
from ti_render.core.validation import Array
from ti_render.drawing import alpha
from ti_render.drawing.topology import Edges, build_edges
from ti_render.scene import shapes
from ti_render.scene.drawables import Drawable, Lines, Mesh, Points, Spheres
from ti_render.scene.flat_scene import compute_mean_scale
from ti_render.scene.geometry import Geometry
from ti_render.scene.materials import ShadowCatcher
from ti_render.scene.scene import Scene

_UNIT_SPHERE = shapes.sphere(1.0, segments=48)
# Times a geometry's size: the float32 error between nominally coplanar faces.
_RELATIVE_EPSILON = 1e-6
_ALPHA_BUDGET = 60_000  # bisections that trace the contours of alpha, over all instances


class InstanceBatch(NamedTuple):
    """The instances of one geometry. Their vertices and triangles are stored consecutively."""

    drawable: Drawable
    geometry: Geometry
    instance_indices: Array  # each instance's index in the flattened scene
    opacity: Array  # of each triangle of the geometry
    epsilon: float  # the rounding error of the geometry's positions


class PointSet(NamedTuple):
    """One instance of `Points`."""

    positions: Array  # Nx3, in view space
    size: float
    instance_index: int


class ViewSpaceModel:
    """All the geometry of a drawing in view space, with every instance expanded.

    Attributes:
        positions: Vx3.
        triangles: Tx3, counter-clockwise from the front even in a mirrored instance.
        normals: Tx3 unit vectors, or zero for a degenerate triangle.
        instance_index, is_double_sided, opacity: T.
        plane_epsilon: T, the distance within which a point counts as coplanar with a triangle.
        is_sliver: T, whether it is thinner than `plane_epsilon`, so its normal is unreliable.
        line_segments, line_instance_index: Lx2x3 and L, the segments of the scene's `Lines`.
        names: Each instance's node name, or else that of its nearest named ancestor.
    """

    def __init__(self, scene: Scene, view_from_world: Array) -> None:
        placement = scene.placement()
        self.names = _get_instance_names(scene)
        self.batches: list[InstanceBatch] = []
        mesh_chunks = [(np.empty((0, 3)), np.empty((0, 3), int), np.empty(0, int), np.empty(0))]
        self.point_sets: list[PointSet] = []
        line_chunks = [(np.empty((0, 2, 3)), np.empty(0, int))]
        first_vertex = 0
        order = np.argsort(placement.mesh_index, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(placement.mesh_index[order])) + 1)
        is_cut_out = np.array([_has_varying_alpha(each) for each in placement.meshes], bool)
        alpha_budget = _ALPHA_BUDGET // max(int(is_cut_out[placement.mesh_index].sum()), 1)
        for drawable, instance_indices in zip(placement.meshes, groups, strict=False):
            if not _is_drawn(drawable):
                continue
            _validate_drawable(drawable)
            matrices = (view_from_world @ placement.world_matrices[instance_indices])[:, :3]
            if isinstance(drawable, Lines):
                segments = _transform_points(_get_line_endpoints(drawable), matrices).reshape(
                    -1, 2, 3
                )
                line_chunks.append(
                    (segments, np.repeat(instance_indices, len(segments) // len(instance_indices)))
                )
            elif isinstance(drawable, Points):
                points = _transform_points(drawable.compute_drawn_positions(), matrices)
                self.point_sets += [
                    PointSet(positions, drawable.size, index)
                    for positions, index in zip(points, instance_indices.tolist(), strict=True)
                ]
            else:
                if isinstance(drawable, Spheres):
                    matrices, instance_indices = (
                        _compute_sphere_matrices(drawable, matrices),
                        instance_indices.repeat(len(drawable.centers)),
                    )
                batch = _make_batch(drawable, instance_indices, alpha_budget)
                if len(batch.geometry.triangles) and len(instance_indices):
                    self.batches.append(batch)
                    mesh_chunks.append(_expand_instances(batch, matrices, first_vertex))
                    first_vertex += len(mesh_chunks[-1][0])
        self.positions, self.triangles, self.instance_index, self.plane_epsilon = map(
            np.concatenate, zip(*mesh_chunks, strict=True)
        )
        self.line_segments, self.line_instance_index = map(
            np.concatenate, zip(*line_chunks, strict=True)
        )
        double_sided_flags = [batch.drawable.material.double_sided for batch in self.batches]
        triangle_counts = [
            len(batch.instance_indices) * len(batch.geometry.triangles) for batch in self.batches
        ]
        self.is_double_sided = np.array(double_sided_flags, bool).repeat(
            np.array(triangle_counts, int)
        )
        opacities = [np.tile(each.opacity, len(each.instance_indices)) for each in self.batches]
        self.opacity = np.concatenate([np.empty(0), *opacities])
        a, b, c = self.positions.take(self.triangles.T, axis=0)
        u, v = b - a, c - a
        normals = np.cross(u, v)
        lengths = np.sqrt(np.einsum("ij,ij->i", normals, normals))
        self.normals = normals / np.where(lengths > 0, lengths, 1)[:, None]
        edge_length_squared = np.maximum(np.einsum("ij,ij->i", u, u), np.einsum("ij,ij->i", v, v))
        self.is_sliver = lengths <= self.plane_epsilon * np.sqrt(edge_length_squared)

    def build_edges(self) -> Edges:
        """Return the edges of all instances. Adjacency is computed once per geometry."""
        chunks = [Edges(np.empty((0, 2), int), np.empty((0, 2), int), *np.empty((2, 0), bool))]
        first_vertex = first_triangle = 0
        for _, geometry, instance_indices, _, epsilon in self.batches:
            edges = build_edges(geometry.compute_posed_positions(), geometry.triangles, epsilon)
            instance_offsets = np.arange(len(instance_indices))[:, None, None]
            vertex_count, triangle_count = len(geometry.positions), len(geometry.triangles)
            vertices = (edges.vertices + first_vertex + instance_offsets * vertex_count).reshape(
                -1, 2
            )
            faces = (edges.faces + first_triangle + instance_offsets * triangle_count).reshape(
                -1, 2
            )
            chunks.append(
                Edges(
                    vertices, faces, *(np.tile(flags, len(instance_indices)) for flags in edges[2:])
                )
            )
            first_vertex += len(instance_indices) * vertex_count
            first_triangle += len(instance_indices) * triangle_count
        return Edges(*map(np.concatenate, zip(*chunks, strict=True)))


def count_primitives(scene: Scene) -> int:
    """Return the number of triangles and line segments to draw, without expanding instances."""
    placement = scene.placement()
    counts = np.zeros(len(placement.meshes), int)
    for index, drawable in enumerate(placement.meshes):
        if isinstance(drawable, Mesh):
            counts[index] = len(drawable.geometry.triangles) * _is_drawn(drawable)
        elif isinstance(drawable, Spheres):
            counts[index] = len(drawable.centers) * len(_UNIT_SPHERE.triangles)
        elif isinstance(drawable, Lines):
            counts[index] = len(
                drawable.positions if drawable.segments is None else drawable.segments
            )
    return int(counts[placement.mesh_index].sum())


def _is_drawn(drawable: Drawable) -> bool:
    material = drawable.material
    is_transparent = material.opacity == 0 and material.alpha_mode != "opaque"
    is_transparent |= not alpha.compute_uniform_opacity(material)
    return not (is_transparent or isinstance(material, ShadowCatcher))


def _has_varying_alpha(drawable: Drawable) -> bool:
    return isinstance(drawable, Mesh) and alpha.has_varying_alpha(
        drawable.geometry, drawable.material
    )


def _make_batch(drawable: Drawable, instance_indices: Array, alpha_budget: int) -> InstanceBatch:
    geometry = drawable.geometry if isinstance(drawable, Mesh) else _UNIT_SPHERE
    epsilon = 0.0
    if len(positions := geometry.compute_posed_positions()):
        size = float(np.ptp(positions, axis=0).max())
        epsilon = max(_RELATIVE_EPSILON * size, 2 * float(np.spacing(np.abs(positions).max())))
    if _has_varying_alpha(drawable):
        geometry, opacity = alpha.apply_alpha(geometry, drawable.material, alpha_budget)
    else:
        opacity = np.full(len(geometry.triangles), alpha.compute_uniform_opacity(drawable.material))
    return InstanceBatch(drawable, geometry, instance_indices, opacity, epsilon)


def _validate_drawable(drawable: Drawable) -> None:
    drawable.geometry.validate()
    if drawable.geometry.shader is not None:
        raise Error(
            "a drawing cannot run a vertex shader: assign the deformed positions to the geometry"
        )


def _get_instance_names(scene: Scene) -> list[str]:
    nodes, placement = {node.id: node for node in scene.nodes}, scene.placement()
    names = []
    for node_id in placement.get_instance_node_ids():
        node = nodes[node_id]
        while not node.name and node.parent is not None:
            node = node.parent
        names.append(node.name)
    return names


def _transform_points(points: Array, matrices: Array) -> Array:
    """Apply each of Cx3x4 `matrices` to Nx3 `points`. Returns CxNx3."""
    return np.asarray(points @ matrices[:, :, :3].transpose(0, 2, 1) + matrices[:, None, :, 3])


def _get_line_endpoints(lines: Lines) -> Array:
    positions = np.asarray(lines.positions, float)
    if lines.segments is None:
        return np.repeat(positions, 2, axis=0)[1:-1]
    return np.asarray(positions[lines.segments.ravel()])


def _compute_sphere_matrices(spheres: Spheres, matrices: Array) -> Array:
    """Return one 3x4 matrix per instance and sphere that maps the unit sphere onto it."""
    centers = _transform_points(np.asarray(spheres.centers, float), matrices)
    radii = np.broadcast_to(
        compute_mean_scale(matrices)[:, None] * spheres.radii, centers.shape[:2]
    )
    rotation = np.linalg.qr(matrices[0, :, :3])[0]
    return np.dstack([radii.reshape(-1, 1, 1) * rotation, centers.reshape(-1, 3, 1)])


def _expand_instances(
    batch: InstanceBatch, matrices: Array, first_vertex: int
) -> tuple[Array, Array, Array, Array]:
    """Return the batch's positions, triangles, instance indices and plane epsilons.

    Vertex indices start at `first_vertex`.
    """
    positions_local, triangles_local = (
        batch.geometry.compute_posed_positions(),
        batch.geometry.triangles,
    )
    triangles = (
        triangles_local
        + (first_vertex + np.arange(len(matrices)) * len(positions_local))[:, None, None]
    )
    is_mirrored = np.linalg.det(matrices[:, :, :3]) < 0
    triangles[is_mirrored] = triangles[is_mirrored][..., ::-1]
    return (
        _transform_points(positions_local.astype(float), matrices).reshape(-1, 3),
        triangles.reshape(-1, 3),
        batch.instance_indices.repeat(len(triangles_local)),
        (batch.epsilon * compute_mean_scale(matrices)).repeat(len(triangles_local)),
    )
