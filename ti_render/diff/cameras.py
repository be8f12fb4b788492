"""Projects world-space tensors through ti_render's cameras, with the top row first."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ti_render.core import validation
from ti_render.core.errors import Error
from ti_render.core.validation import Size
from ti_render.diff.arguments import convert_to_floats
from ti_render.scene.cameras.batch import CameraBatch, resolve_clip_range
from ti_render.scene.cameras.models import DEFAULT_SIZE, Camera

# Without a `near`, a perspective camera clips at this fraction of the largest depth.
_MIN_RELATIVE_NEAR = 1e-6
_OPENCV_AXIS_SIGNS = np.array([1.0, -1, -1, 1])


class CameraTensors(NamedTuple):
    """N cameras, in OpenCV's axes: x right, y down and z forward.

    Attributes:
        camera_from_world: Nx3x4.
        ndc_from_camera: Nx3x4, to (x, y, w) with y downwards.
        near, far, is_perspective: Nx1.
    """

    size: Size
    camera_from_world: Tensor
    ndc_from_camera: Tensor
    near: Tensor
    far: Tensor
    is_perspective: Tensor
    has_far: bool

    def project(self, vertices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the NxVx4 clip-space positions of NxVx3 `vertices`, and their NxV depths.

        Only `near` clips. Under perspective z/w is -near / depth, which a float holds precisely
        however small `near` is.
        """
        points = _apply_affine(self.camera_from_world, vertices)
        depths, (x, y, w) = points[..., 2], _apply_affine(self.ndc_from_camera, points).unbind(-1)
        finite_depths = torch.nn.functional.pad(depths.detach().nan_to_num(0, 0, 0), (0, 1))
        max_depth = finite_depths.abs().amax(dim=1, keepdim=True).clamp(min=1e-20)
        perspective_z = -self.near.maximum(_MIN_RELATIVE_NEAR * max_depth).expand_as(depths)
        near = self.near.clamp(-2 * max_depth, 2 * max_depth)
        parallel_z = (depths - near) / (2 * max_depth) - 1
        z = torch.where(self.is_perspective, perspective_z, parallel_z)
        return torch.stack([x, y, z, w], dim=-1), depths

    def compute_homogeneous_eyes(self) -> tuple[Tensor, Tensor]:
        """Return Nx3 and Nx1: each camera's position and 1, or the direction towards it and 0."""
        world_from_camera = torch.linalg.inv_ex(self.camera_from_world[..., :3])[0]
        # Autocast would round a matrix product to 16 bits.
        eyes = -(world_from_camera * self.camera_from_world[:, None, :, 3]).sum(dim=-1)
        w = self.is_perspective
        return torch.where(w, eyes, -world_from_camera[..., 2]), w.float()


def _apply_affine(matrices: Tensor, points: Tensor) -> Tensor:
    """Sum elementwise: under autocast or TF32, a matrix product would move vertices by pixels."""
    columns = matrices[:, None].unbind(-1)
    x, y, z = points[..., None].unbind(-2)
    return columns[0] * x + columns[1] * y + columns[2] * z + columns[3]


def convert_cameras(
    cameras: Camera | Iterable[Camera],
    size: Size | None,
    camera_from_world: Any,
    K: Any,
    torch_device: torch.device,
) -> CameraTensors:
    """Return `cameras` as tensors, with any `camera_from_world` and `K` in place of their own."""
    camera_list = [cameras] if isinstance(cameras, Camera) else list(CameraBatch(cameras))
    sizes = [each.size or DEFAULT_SIZE for each in camera_list] if size is None else [size]
    if len(set(map(str, sizes))) > 1:
        raise Error(f"the cameras have different sizes, {sorted(set(sizes))}: give size")
    size = validation.validate_image_size(sizes[0], "size")
    lenses = [each.compute_lens(size) for each in camera_list]
    for index, lens in enumerate(lenses):
        if lens.distortion is not None:
            raise Error(
                f"camera {index} has lens distortion or is a panorama, which dr.render does not "
                "support: undistort the photos, and use a pinhole camera"
            )
        if K is not None and not lens.is_perspective:
            raise Error(f"K needs a perspective camera, but camera {index} is parallel")

    def stack(values: Any) -> Tensor:
        return torch.tensor(np.array(values), dtype=torch.float32, device=torch_device)

    if camera_from_world is None:
        camera_from_world = stack([each.extrinsics() for each in camera_list])
    pose_shapes = [(*leading, rows, 4) for leading in ((), ("N",)) for rows in (4, 3)]
    poses = convert_to_floats(camera_from_world, "camera_from_world", torch_device, *pose_shapes)
    if K is None:
        signs = np.outer((1, -1, 1), _OPENCV_AXIS_SIGNS)
        projections = stack([lens.ndc_from_view * signs for lens in lenses])
    else:
        intrinsics = convert_to_floats(K, "K", torch_device, (3, 3), ("N", 3, 3)).reshape(-1, 3, 3)
        calibrated_sizes = stack([each.size or size for each in camera_list])[..., None]
        check_view_counts(cameras=len(camera_list), K=len(intrinsics))
        last_row = intrinsics.new_tensor([0, 0, 1])
        rows = (2 * intrinsics[:, :2] + last_row) / calibrated_sizes - last_row
        rows = torch.cat([rows, last_row.expand(len(rows), 1, 3)], dim=1)
        projections = torch.nn.functional.pad(rows, (0, 1))
    near, far = stack([[resolve_clip_range(lens.near, lens.far)] for lens in lenses]).unbind(-1)
    is_perspective = stack([[lens.is_perspective] for lens in lenses]) > 0
    poses = poses[..., :3, :].reshape(-1, 3, 4)
    has_far = any(lens.far is not None for lens in lenses)
    return CameraTensors(size, poses, projections, near, far, is_perspective, has_far)


def check_view_counts(**counts: int) -> int:
    """Return the number of views. Each named argument must have that many, or one for all."""
    per_view = {name: count for name, count in counts.items() if count != 1}
    if len(set(per_view.values())) > 1:
        details = ", ".join(f"{name} has {count}" for name, count in per_view.items())
        raise Error(f"the numbers of views differ: {details}")
    return next(iter(per_view.values()), 1)


def transform_points(points: Any, rotation_vector: Any, translation: Any) -> Tensor:
    """Rotate Vx3 or NxVx3 `points` about the origin, and then translate them.

    `rotation_vector` is an axis times an angle in radians. It and `translation` are 3 or Nx3.
    """
    tensors = [each for each in (points, rotation_vector, translation) if isinstance(each, Tensor)]
    torch_device = tensors[0].device if tensors else torch.get_default_device()
    points = convert_to_floats(points, "points", torch_device, ("V", 3), ("N", "V", 3))
    vector, offset = (
        convert_to_floats(value, name, torch_device, (3,), ("N", 3))
        for value, name in ((rotation_vector, "rotation_vector"), (translation, "translation"))
    )
    check_view_counts(
        points=len(points) if points.ndim == 3 else 1,
        rotation_vector=vector.numel() // 3,
        translation=offset.numel() // 3,
    )
    # Rodrigues' formula. sinc keeps it and its gradient finite at an angle of 0.
    half_turns = vector.norm(dim=-1)[..., None, None] / torch.pi
    points = points + torch.zeros_like(vector[..., None, :])  # cross needs equal ranks
    vector = vector[..., None, :].expand_as(points)
    tangent = torch.linalg.cross(vector, points)
    inward = torch.linalg.cross(vector, tangent)
    rotated = points + half_turns.sinc() * tangent + 0.5 * (half_turns / 2).sinc() ** 2 * inward
    return torch.add(rotated, offset[..., None, :])
