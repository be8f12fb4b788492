"""The scene graph, flattened into arrays of instances with world transforms."""

from collections.abc import Iterable, Iterator

import numpy as np

from ti_render.core.outliers import select_inliers
from ti_render.core.revisions import allocate_revision
from ti_render.core.validation import Array
from ti_render.scene.drawables import Drawable, Mesh, Points, Spheres
from ti_render.scene.graph import NodeRecord, SceneGraph, make_invertible
from ti_render.scene.lights import Light
from ti_render.scene.materials import ShadowCatcher
from ti_render.scene.shaded_shapes import apply_vertex_shader
from ti_render.scene.splats import GaussianSplats, SplatInstance

_POINTS_PER_CHUNK = 1 << 20


class FlattenedScene:
    """The N visible instances and the visible lights. Rebuilt when the graph's structure changes.

    Attributes:
        meshes: The distinct meshes, points, lines and spheres.
        mesh_index: N, each instance's index in `meshes`.
        world_matrices: Nx4x4 float64, from each instance's local space to world space.
        label, node_id: N, the values of the `label` and `instance` AOVs.
        row_revision: N, each instance's last revision; `revision` is the latest of any node.
        lights: Each light with its world matrix, by node id.
        splats: Each instance of Gaussian splats, by node id.
    """

    def __init__(self, graph: SceneGraph) -> None:
        self.lights: dict[int, tuple[Light, Array]] = {}
        self.splats: dict[int, SplatInstance] = {}
        self._row_by_node_id: dict[int, int] = {}
        self._visible_node_ids: set[int] = set()
        mesh_indices: dict[Drawable, int] = {}
        mesh_index: list[int] = []
        root_ids = [record.id for record in graph.records.values() if record.parent_id is None]
        records = list(_traverse_visible(graph, root_ids, self._visible_node_ids))
        for record in records:
            if isinstance(record.scene_object, Drawable):
                self._row_by_node_id[record.id] = len(mesh_index)
                mesh_index.append(mesh_indices.setdefault(record.scene_object, len(mesh_indices)))
        self.meshes = list(mesh_indices)
        self.mesh_index = np.array(mesh_index, np.int64)
        self.world_matrices = np.empty((len(mesh_index), 4, 4))
        self.label, self.node_id = np.empty((2, len(mesh_index)), np.int32)
        self.row_revision = np.empty(len(mesh_index), np.int64)
        self._store_transforms(graph, records)

    def update(self, graph: SceneGraph) -> None:
        """Update only the subtrees of `graph.dirty_ids`, visiting each node at most once."""
        root_ids = list(graph.dirty_ids & self._visible_node_ids)
        self._store_transforms(graph, _traverse_visible(graph, root_ids, set()))

    def _store_transforms(self, graph: SceneGraph, records: Iterable[NodeRecord]) -> None:
        self.revision = allocate_revision()
        instances = []
        for record in records:
            world_matrix, label = graph.resolve_node(record)
            if (row := self._row_by_node_id.get(record.id)) is not None:
                if record.is_skinned:
                    world_matrix = make_invertible(world_matrix)
                instances.append((row, world_matrix, label, record.owner_id))
            elif isinstance(record.scene_object, Light):
                self.lights[record.id] = record.scene_object, world_matrix
            elif isinstance(splats := record.scene_object, GaussianSplats):
                self.splats[record.id] = SplatInstance(splats, world_matrix, label, record.owner_id)
        if instances:
            rows, world_matrices, labels, node_ids = map(list, zip(*instances, strict=True))
            self.world_matrices[rows] = world_matrices
            self.label[rows], self.node_id[rows] = labels, node_ids
            self.row_revision[rows] = self.revision

    def get_instance_node_ids(self) -> list[int]:
        """Return each instance's node id. Unlike `node_id`, it is not that of an added scene's
        root.
        """
        return list(self._row_by_node_id)

    def count_triangles(self) -> Array:
        """Return the triangle count of each instance."""
        counts = [
            len(mesh.geometry.triangles) if isinstance(mesh, Mesh) else 0 for mesh in self.meshes
        ]
        return np.asarray(np.array(counts, np.int64)[self.mesh_index])

    def compute_support(self, directions: Array, includes_outliers: bool = False) -> Array:
        """Return the maximum dot product of the drawn geometry with each of Dx3 `directions`.

        Shadow catchers and stray splats are ignored, and so are stray points unless
        `includes_outliers`. The result is -inf if nothing else is drawn.
        """
        support = np.full(len(directions), -np.inf)
        order = np.argsort(self.mesh_index, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self.mesh_index[order])) + 1)
        for mesh, rows in zip(self.meshes, groups, strict=False):
            if isinstance(mesh.material, ShadowCatcher):
                continue
            points = apply_vertex_shader(mesh.geometry).compute_drawn_positions()
            if isinstance(mesh, Points) and not includes_outliers:
                points = points[select_inliers(points)]
            points = points.T.astype(np.float64)
            chunk_size = max(1, _POINTS_PER_CHUNK // max(points.size, 1))
            for start in range(0, len(rows) if points.size else 0, chunk_size):
                matrices = self.world_matrices[rows[start : start + chunk_size], :3]
                local_directions = (directions @ matrices).reshape(-1, 4)
                projections = local_directions[:, :3] @ points
                if isinstance(mesh, Spheres):
                    lengths = np.outer(
                        compute_mean_scale(matrices), np.linalg.norm(directions, axis=1)
                    )
                    projections += lengths.reshape(-1, 1) * mesh.radii
                maxima = projections.max(axis=1) + local_directions[:, 3]
                support = np.maximum(support, maxima.reshape(-1, len(directions)).max(axis=0))
        for instance in self.splats.values():
            centres, radii = instance.splats.get_framed_spheres()
            for index, direction in enumerate(directions @ instance.world_matrix[:3]):
                extents = centres @ direction[:3] + radii * np.linalg.norm(direction[:3])
                support[index] = max(support[index], extents.max(initial=-np.inf) + direction[3])
        return support


def compute_mean_scale(matrices: Array) -> Array:
    """Return the mean length of the three axes of each of N transforms."""
    return np.asarray(np.linalg.norm(matrices[:, :3, :3], axis=1).mean(axis=1))


def _traverse_visible(
    graph: SceneGraph, root_ids: list[int], visited_ids: set[int]
) -> Iterator[NodeRecord]:
    """Yield the subtrees' visible nodes in preorder, except those already in `visited_ids`."""
    stack = root_ids[::-1]
    while stack:
        record = graph.records[stack.pop()]
        if record.is_visible and record.id not in visited_ids:
            visited_ids.add(record.id)
            yield record
            stack += reversed(record.child_ids)
