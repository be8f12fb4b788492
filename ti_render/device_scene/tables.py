"""Packs a scene's instance, shape and material tables, and updates them incrementally."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ti_render.backend.buffers import Buffer
from ti_render.backend.runtime import Device
from ti_render.backend.taichi_internal.records import as_words
from ti_render.core.aabb import OrientedBoxes
from ti_render.core.errors import Error
from ti_render.core.validation import MAX_MAGNITUDE, Array
from ti_render.device_scene import features, layout
from ti_render.device_scene.arithmetic import ARRAY_ARITHMETIC
from ti_render.device_scene.features import Feature
from ti_render.device_scene.geometry.geometries import GeometryPool
from ti_render.device_scene.images.textures import TexelPool
from ti_render.device_scene.instances import compute_instance_fields
from ti_render.device_scene.materials import PackedMaterial, get_revisions
from ti_render.device_scene.shaders import pack_parameters
from ti_render.scene.drawables import Drawable, Mesh
from ti_render.scene.flat_scene import FlattenedScene
from ti_render.scene.geometry import Shape
from ti_render.scene.materials import Material
from ti_render.scene.shaders import Code, Shader
from ti_render.scene.texture import Texture

MIN_CULLED_TRIANGLES = 1 << 12
"""A shape gets a cluster table, which takes a launch, if its instances have this many triangles."""


class SceneTables:
    """The device tables of one `FlattenedScene`. `update` repacks only what has changed.

    Attributes:
        shapes, materials: The unique objects, in the order of `shape_rows` and `material_rows`.
        starts: Each table's word offset in `buffer`, of which `word_count` words are in use.
        translations: Nx3 float64, each instance's origin in the user's world space.
        features: The kernel variant that the materials and shapes require.
        version: Incremented by every edit that may change shadows or emitted light.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.geometry_pool = device.get_or_create(GeometryPool)
        self.texel_pool = device.get_or_create(TexelPool)
        self.buffer, self.shadow_texels = Buffer(device, 0), Buffer(device, 0)
        self.version = 0
        self._move_version = 0  # the last `version` that moved instances
        self._edit_version = 0  # the last one before it that did anything else
        self._has_cluster_table = False  # ray tracing needs none, and it is large for 1e9 triangles
        self._packed_revisions: dict[str, object] = {}
        self._cache: dict[str, tuple[int, Any]] = {}

    def update(self, flat_scene: FlattenedScene, is_rasterized: bool) -> None:
        if is_rasterized and not self._has_cluster_table:
            self._has_cluster_table, self._packed_revisions = True, {}
        # After an exception, the next update repacks everything.
        previous, self._packed_revisions = self._packed_revisions, {}
        current = self._get_revisions(flat_scene)
        stale = {name for name in current if current[name] != previous.get(name)}
        if stale & {"meshes", "shapes"} and self._assign_meshes(flat_scene, is_first=not previous):
            stale = set(current)
        if "shapes" in stale and self._pack_shapes():
            stale.add("nodes")
        if "materials" in stale:
            self._pack_materials()
        if stale & {"shapes", "materials"}:
            self._update_features(flat_scene.meshes)
        if "nodes" in stale:
            self._pack_instances(flat_scene)
        if stale - {"meshes"}:
            self._upload(is_full_upload=bool(stale - {"nodes"}))
        self._packed_revisions = self._get_revisions(flat_scene) if stale else current

    def get_or_compute[T](self, name: str, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `name` until `version` changes."""
        if name not in self._cache or self._cache[name][0] != self.version:
            self._cache[name] = self.version, compute()
        value: T = self._cache[name][1]
        return value

    def get_cached(self, name: str) -> Any:
        """Return the last value that `get_or_compute` made, even if it is stale, or `None`."""
        return self._cache.get(name, (0, None))[1]

    def list_moved_instances(self, since_version: int) -> Array | None:
        """Return the instances that moved after a `version`, or `None` if anything else changed."""
        if self.version != self._move_version or self._edit_version > since_version:
            return None
        return np.flatnonzero(self._instance_versions > since_version)

    def compute_instance_boxes(self, rows: Array | None = None) -> OrientedBoxes:
        """Return the world-space oriented box of each non-empty instance, or of those in `rows`.

        The instance axis is contiguous in memory, since NumPy is slow along an axis of length 3.
        """

        selection = slice(None) if rows is None else rows
        instances = self.instance_rows[selection]
        shape_indices = np.ascontiguousarray(instances["shape"])

        def gather_shape_column(name: str) -> Array:
            gathered: Array = np.take(self.shape_rows[name].T, shape_indices, axis=-1)
            return gathered.T

        linear = instances["linear"].astype(np.float64, "F")
        kinds = gather_shape_column("kind")
        centers = (linear * gather_shape_column("box_centre")[:, None]).sum(axis=2)
        centers += self.translations[selection]
        axes = linear.transpose(0, 2, 1) * gather_shape_column("box_half_size")[..., None]
        is_sphere, material = kinds == layout.SPHERES, instances["material"]
        axes[is_sphere] = np.eye(3) * np.abs(axes[is_sphere]).sum(axis=1)[:, None]
        casts_shadow = self.material_rows["casts_shadow"][material] != 0
        casts_shadow &= is_sphere | (kinds == layout.TRIANGLES)
        is_emitter = self.material_rows["is_emitter"][material]
        emitter_indices = np.where(is_emitter, np.arange(len(self.instance_rows))[selection], -1)
        is_drawn = gather_shape_column("triangle_count") > 0
        selected = slice(None) if is_drawn.all() else is_drawn
        return OrientedBoxes(
            centers[selected], axes[selected], casts_shadow[selected], emitter_indices[selected]
        )

    def _get_revisions(self, flat_scene: FlattenedScene) -> dict[str, object]:
        return {
            "meshes": Mesh.latest_revision,
            "shapes": (Shape.latest_revision, self.geometry_pool.epoch),
            "materials": (
                Material.latest_revision,
                Texture.latest_revision,
                Shader.latest_revision,
                self.texel_pool.epoch,
            ),
            "nodes": flat_scene.revision,
        }

    def _assign_meshes(self, flat_scene: FlattenedScene, is_first: bool) -> bool:
        """Index the unique shapes and materials. Return whether any mesh's assignment changed."""
        pairs = [(mesh.geometry, mesh.material) for mesh in flat_scene.meshes]
        if not is_first and pairs == self._pairs:
            return False
        self._pairs: list[tuple[Shape, Material]] = pairs  # type: ignore[assignment]
        shapes: dict[Shape, int] = {}
        materials: dict[Material, int] = {}
        shape_indices = [shapes.setdefault(shape, len(shapes)) for shape, _ in pairs]
        material_indices = [materials.setdefault(material, len(materials)) for _, material in pairs]
        self.shapes, self.materials = list(shapes), list(materials)
        self.instance_rows = layout.Instance.zeros(len(flat_scene.mesh_index))
        self.instance_rows["shape"] = np.array(shape_indices, np.int64)[flat_scene.mesh_index]
        self.instance_rows["material"] = np.array(material_indices, np.int64)[flat_scene.mesh_index]
        self.translations = np.zeros((len(self.instance_rows), 3))
        self._instance_versions = np.zeros(len(self.instance_rows), np.int64)
        self.material_rows = layout.Material.zeros(len(materials))
        self._packed: list[PackedMaterial | None] = [None] * len(materials)
        self._shape_revisions: list[int] = []
        self._triangle_counts: Array | None = None
        self._origins: Array | None = None
        self._transform_revision = 0
        self.version += 1
        return True

    def _pack_shapes(self) -> bool:
        """Upload changed shapes. Return whether their origins changed, which moves the
        instances."""
        self.shape_rows, origins = self.geometry_pool.upload(self.shapes)
        self._build_cluster_tables()
        revisions = [shape.revision for shape in self.shapes]
        self.version += revisions != self._shape_revisions
        self._shape_revisions = revisions
        counts = self.shape_rows["triangle_count"].astype(np.int64)
        if self._triangle_counts is None or not np.array_equal(counts, self._triangle_counts):
            drawn_counts = counts[self.instance_rows["shape"]]
            cluster_counts = -(-drawn_counts // layout.CLUSTER_SIZE) * self._has_cluster_table
            if cluster_counts.sum() > layout.MAX_CLUSTERS:
                max_triangles = layout.MAX_CLUSTERS * layout.CLUSTER_SIZE
                self._has_cluster_table = False
                raise Error(
                    f"the scene draws {drawn_counts.sum():,} triangles; "
                    f"Raster's limit is {max_triangles:,}"
                )
            self.instance_rows["first_cluster"] = np.cumsum(cluster_counts) - cluster_counts
            self._clusters = np.repeat(
                np.arange(len(cluster_counts), dtype=np.int32), cluster_counts
            )
            self._triangle_counts, self.cluster_count = counts, len(self._clusters)
        if self._origins is not None and np.array_equal(origins, self._origins):
            return False
        self._origins, self._transform_revision = origins, 0
        return True

    def _build_cluster_tables(self) -> None:
        """Build the tables of the shapes that draw many triangles, and unlink the others'."""
        rows = self.shape_rows
        instance_counts = np.bincount(self.instance_rows["shape"], minlength=len(rows))
        is_large = rows["triangle_count"] * instance_counts >= MIN_CULLED_TRIANGLES
        rows["clusters"][~(is_large & self._has_cluster_table)] = layout.ABSENT
        indices = np.flatnonzero(rows["clusters"] != layout.ABSENT)
        self.has_shape_cluster_tables = len(indices) > 0
        for index in indices:
            self.geometry_pool.build_cluster_table(self.shapes[index])

    def _pack_materials(self) -> None:
        rows, packed_materials = self.material_rows, []
        for index, (material, packed) in enumerate(zip(self.materials, self._packed, strict=True)):
            if packed is None or packed.revisions != get_revisions(material):
                previous, packed = packed, PackedMaterial(material)
                self._packed[index], rows[index] = packed, packed.row
                self.version += previous is None or previous.shadow_state != packed.shadow_state
            packed_materials.append(packed)
        locations = self.texel_pool.upload(
            list({atlas: 0 for packed in packed_materials for atlas in packed.atlases})
        )
        maps = [packed.relocate_maps(locations) for packed in packed_materials if packed.atlases]
        self._maps = np.concatenate(maps) if maps else layout.TextureMap.zeros(0)
        map_counts = rows["map_count"]
        rows["first_map"] = np.cumsum(map_counts) - map_counts
        self._pack_shaders(packed_materials)
        self._material_features = {
            each for packed in packed_materials for each in packed.required_features
        }

    def _pack_shaders(self, packed_materials: list[PackedMaterial]) -> None:
        shader_ids: dict[Code, int] = {}
        parts, start = [np.zeros(0, np.int32)], 0
        for index, packed in enumerate(packed_materials):
            if packed.shader is not None:
                row = self.material_rows[index]
                row["shader"] = shader_ids.setdefault(packed.shader.code, len(shader_ids) + 1)
                parts.append(pack_parameters(packed.shader))
                row["parameters"], start = start, start + len(parts[-1])
        self._shader_codes, self._parameters = tuple(shader_ids), np.concatenate(parts)

    def _update_features(self, meshes: list[Drawable]) -> None:
        """Check that meshes have the UVs that their materials read, and select the kernel
        variant."""
        for mesh in meshes:
            shader = mesh.material.shader
            if (
                shader
                and "uv" in shader.code.used_fields
                and getattr(mesh.geometry, "uvs", None) is None
            ):
                raise Error(f"{shader.code!r} reads uv, but its {mesh.geometry!r} has no uvs")
            for name, texture in mesh.material.get_textures().items():
                uvs = ("uvs", "uvs2")[texture.uv_set]
                if getattr(mesh.geometry, uvs, None) is None:
                    raise Error(f"a material has a {name}, but its {mesh.geometry!r} has no {uvs}")
        rows = self.material_rows
        has_alphas = self.shape_rows["alphas"][self.instance_rows["shape"]] != layout.ABSENT
        reads_alphas = has_alphas & (rows["reads_alpha"][self.instance_rows["material"]] != 0)
        basic = features.Features(
            features.BASIC, bool(self.shape_rows["kind"].any()), self._shader_codes
        )
        basic = basic._replace(has_fixed_function=layout.FIXED_FUNCTION in rows["model"])
        self.features = basic.require(*self._material_features)
        if rows["is_transparent"].any() or reads_alphas.any():
            self.features = self.features.require(Feature.TRANSPARENCY)
        self.has_pbr = bool((rows["model"] == layout.PBR).any())
        self.is_lit = bool((rows["model"] != layout.UNLIT).any())
        self.has_refraction = bool(rows["is_refracting"].any())
        self.has_light_sources = bool((rows["emission"] > 1).any())

    def get_shape_origins(self, instances: Array | list[int]) -> Array:
        """Return the local float64 point that each instance's vertices are stored relative to."""
        assert self._origins is not None
        return np.asarray(self._origins[self.instance_rows["shape"][instances]])

    def _write_transforms(self, rows: Array, world_matrices: Array) -> None:
        instances = self.instance_rows
        magnitude = np.abs(world_matrices).max(initial=0)
        if not magnitude <= MAX_MAGNITUDE:
            raise Error(
                f"a node's world matrix is too large for float32: it has an element of magnitude "
                f"{magnitude:g}, and the limit is {MAX_MAGNITUDE:g}"
            )
        fields = compute_instance_fields(
            np.ascontiguousarray(world_matrices[:, :3].transpose(1, 2, 0)),
            self.get_shape_origins(rows).T,
            ARRAY_ARITHMETIC,
        )
        words = as_words(instances).reshape(len(instances), layout.Instance.size)
        words.view(np.float32)[rows, : len(fields.floats)] = np.transpose(fields.floats)
        instances["handedness"][rows], instances["scale"][rows] = fields.handedness, fields.scale
        self.translations[rows] = np.transpose(fields.translation)

    def _pack_instances(self, flat_scene: FlattenedScene) -> None:
        rows = np.flatnonzero(flat_scene.row_revision > self._transform_revision)
        self._write_transforms(rows, flat_scene.world_matrices[rows])
        self.instance_rows["label"][rows] = flat_scene.label[rows]
        self.instance_rows["node_id"][rows] = flat_scene.node_id[rows]
        self._transform_revision, self._changed_rows = flat_scene.revision, rows
        if len(rows):
            if self.version != self._move_version:
                self._edit_version = self.version
            self.version += 1
            self._instance_versions[rows] = self._move_version = self.version

    def _concatenate_tables(self) -> tuple[Array, dict[str, int]]:
        """Return all tables as words, and the offset of each table after the cluster table."""
        parts = {
            "instances": self.instance_rows,
            "shapes": self.shape_rows,
            "materials": self.material_rows,
            "maps": self._maps,
            "parameters": self._parameters,
        }
        words = [self._clusters, *map(as_words, parts.values())]
        starts = np.cumsum([len(part) for part in words]).tolist()
        return np.concatenate(words), dict(zip(parts, starts, strict=False))

    def _upload(self, is_full_upload: bool) -> None:
        if is_full_upload:
            words, self.starts = self._concatenate_tables()
            self.buffer = self.buffer.ensure_capacity(len(words))
            self.buffer.write(words)
            self.word_count = len(words)
        elif len(self._changed_rows):
            first, last = int(self._changed_rows[0]), int(self._changed_rows[-1])
            start = self.starts["instances"] + first * layout.Instance.size
            self.buffer.write(self.instance_rows[first : last + 1], start)


def get_or_create_scene_tables(
    device: Device, flat_scene: FlattenedScene, is_rasterized: bool = True
) -> SceneTables:
    """Return up-to-date tables, which are cached for the lifetime of `flat_scene`."""
    cache = device.get_or_create(_create_table_cache)
    if flat_scene not in cache:
        cache[flat_scene] = SceneTables(device)
    tables = cache[flat_scene]
    tables.update(flat_scene, is_rasterized)
    return tables


def _create_table_cache(_: Device) -> WeakKeyDictionary[FlattenedScene, SceneTables]:
    return WeakKeyDictionary()
