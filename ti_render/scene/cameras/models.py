"""Camera models. Each provides a `view_from_world` matrix and a `Lens`."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ti_render.core import transforms, validation
from ti_render.core.errors import Error
from ti_render.core.revisions import Attribute, Editable
from ti_render.core.validation import Array, Size
from ti_render.scene.cameras.distortion import Distortion
from ti_render.scene.cameras.equirectangular import EQUIRECTANGULAR

DEFAULT_SIZE = (1024, 768)
_DEFAULT_PANORAMA_SIZE = (2048, 1024)

_OPENGL_FROM_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])
_OPENCV_AXIS_SIGNS = _OPENGL_FROM_OPENCV.diagonal()[:3]
_validate_clip_distance = validation.allow_none(validation.make_float_validator())


class Lens(NamedTuple):
    """A projection from view space, where the camera looks down -Z."""

    ndc_from_view: Array
    """3x4, to (x, y, w). The image spans -1 to 1 in x / w (rightwards) and y / w (upwards)."""
    near: float | None
    far: float | None
    distortion: Distortion | None = None
    """Applied to rays before `ndc_from_view`, which is then the undistorted projection."""

    @property
    def is_perspective(self) -> bool:
        return any(self.ndc_from_view.tolist()[2][:3])

    @property
    def is_equirectangular(self) -> bool:
        """If so, depth is the distance from the eye."""
        return self.distortion == EQUIRECTANGULAR

    def project_to_ndc(self, points: Array) -> Array:
        """Project view-space points [..., 3] to NDC [..., 2]; NaN if a point has no projection."""
        if self.distortion is not None:
            distorted = self.distortion.distort(points * _OPENCV_AXIS_SIGNS)
            points = (
                np.concatenate([distorted, np.ones_like(distorted[..., :1])], axis=-1)
                * _OPENCV_AXIS_SIGNS
            )
        xyw = points @ self.ndc_from_view[:, :3].T + self.ndc_from_view[:, 3]
        return np.asarray(xyw[..., :2] / np.where(xyw[..., 2:] > 0, xyw[..., 2:], np.nan))

    def generate_rays(self, ndc: Array) -> tuple[Array, Array]:
        """Return the view-space origins and unit directions of the rays through `ndc` [..., 2]."""
        matrix = self.ndc_from_view
        ndc_homogeneous = np.concatenate([ndc, np.ones_like(ndc[..., :1])], axis=-1)
        if self.is_perspective:
            inverse = np.linalg.inv(matrix[:, :3])
            origins, directions = inverse @ -matrix[:, 3], ndc_homogeneous @ inverse.T
        else:
            inverse = np.linalg.inv(np.vstack([matrix[:2, :3], (0, 0, -1)]))
            origins, directions = (ndc - matrix[:2, 3]) @ inverse[:, :2].T, inverse[:, 2]
        if self.distortion is not None:
            return origins, self.distortion.undistort(
                directions[..., :2] * _OPENCV_AXIS_SIGNS[:2]
            ) * _OPENCV_AXIS_SIGNS
        lengths = np.sqrt(np.einsum("...i,...i", directions, directions))
        return origins, directions / lengths[..., None]


class Camera(Editable):
    """A view and a projection. Create one with the static methods.

    With no `near` and `far`, everything in front of the camera is drawn.
    """

    size = Attribute(validation.allow_none(validation.validate_image_size))
    """The default image (width, height), from a calibration or a model file; or `None`."""

    aperture = Attribute(validation.make_float_validator(0), 0.0)
    """The lens diameter in world units. Above 0, the ray tracers render depth of field."""
    focus = Attribute(validation.allow_none(validation.validate_positive))
    """The depth of the focal plane. By default that of `target`, if the camera has one."""

    @staticmethod
    def perspective(
        eye: ArrayLike,
        target: ArrayLike = (0, 0, 0),
        up: ArrayLike = (0, 1, 0),
        fov: float = 45.0,
        near: float | None = None,
        far: float | None = None,
        *,
        aperture: float = 0.0,
        focus: float | None = None,
    ) -> "PerspectiveCamera":
        """A pinhole or a thin lens at `eye`. `fov` is the vertical field of view in degrees."""
        camera = PerspectiveCamera()
        camera.aperture, camera.focus = aperture, focus
        camera.eye, camera.target, camera.up, camera.fov = eye, target, up, fov
        camera.near, camera.far = near, far
        camera._validate()
        return camera

    @staticmethod
    def orthographic(
        eye: ArrayLike,
        target: ArrayLike = (0, 0, 0),
        up: ArrayLike = (0, 1, 0),
        height: float = 2.0,
        near: float | None = None,
        far: float | None = None,
    ) -> "OrthographicCamera":
        """A parallel projection whose image is `height` world units tall."""
        camera = OrthographicCamera()
        camera.eye, camera.target, camera.up, camera.height = eye, target, up, height
        camera.near, camera.far = near, far
        camera._validate()
        return camera

    @staticmethod
    def equirectangular(
        eye: ArrayLike = (0, 0, 0), target: ArrayLike | None = None, up: ArrayLike = (0, 1, 0)
    ) -> "Camera":
        """A 360 by 180 degree panorama from `eye`, with `target` at the centre of the image.

        Without a `target` it is level, and faces -Z, or +Y if `up` is along Z. Its `depth` output
        is the distance from `eye`. Its `size` is 2048x1024.
        """
        camera = EquirectangularCamera()
        camera.eye, camera.up, camera.size = eye, up, _DEFAULT_PANORAMA_SIZE
        if target is None:
            unit_up = transforms.normalize(camera.up)
            forward = np.array((0, 1, 0) if abs(unit_up[2]) > 0.9 else (0, 0, -1))
            target = camera.eye + forward - unit_up * (unit_up @ forward)
        camera.target = target
        camera._validate()
        return camera

    @staticmethod
    def from_opencv(
        K: ArrayLike,
        camera_from_world: ArrayLike | None = None,
        size: Size | None = None,
        distortion: ArrayLike | None = None,
        near: float | None = None,
        far: float | None = None,
        *,
        fisheye: bool = False,
    ) -> "OpenCVCamera":
        """A calibrated pinhole: x right, y down, z forward, and pixel centres at integers.

        `K` is 3x3; `camera_from_world` is 4x4 or 3x4. `size` is the image that `K` describes:
        other sizes show the same view, stretched. `distortion` is OpenCV's (k1, k2, p1, p2, k3,
        k4, k5, k6) or the start of it; with `fisheye`, the (k1, k2, k3, k4) of `cv2.fisheye`.
        """
        camera = OpenCVCamera()
        camera.K, camera.size, camera.distortion, camera.fisheye = K, size, distortion, fisheye
        camera.camera_from_world = np.eye(4) if camera_from_world is None else camera_from_world
        camera.near, camera.far = near, far
        camera._validate()
        return camera

    @staticmethod
    def weak_perspective(
        scale: ArrayLike,
        translation: ArrayLike = (0, 0),
        camera_from_world: ArrayLike | None = None,
        distance: float = 10.0,
    ) -> "WeakPerspectiveCamera":
        """A parallel camera in OpenCV's axes, as body and face trackers give them.

        A point projects to `scale * ((x, y) + translation)`, where the image's top is -1 and its
        bottom 1. With two scales, its left and right are -1 and 1 too. Depth is z + `distance`.
        """
        camera = WeakPerspectiveCamera()
        camera.scale, camera.translation, camera.distance = scale, translation, distance
        camera.camera_from_world = np.eye(4) if camera_from_world is None else camera_from_world
        return camera

    @staticmethod
    def from_matrices(view: ArrayLike, projection: ArrayLike) -> "MatrixCamera":
        """OpenGL's two 4x4 matrices, acting on column vectors, with depth from -1 to 1."""
        camera = MatrixCamera()
        camera.view, camera.projection = view, projection
        camera._validate()
        return camera

    def __init__(self) -> None:
        if type(self) is Camera:
            raise Error("use Camera.perspective, .orthographic, .from_opencv or .from_matrices")

    def view_from_world(self) -> Array:
        """Return the 4x4 view matrix. In view space x is right, y is up and the camera looks down
        -Z.
        """
        raise NotImplementedError

    def _build_lens(self, size: Size) -> Lens:
        raise NotImplementedError

    def compute_lens(self, size: Size) -> Lens:
        """Return the projection for an image of `size`, after validating `near` and `far`."""
        lens = self._build_lens(size)
        if lens.is_perspective and lens.near is not None and lens.near < 0:
            raise Error(f"a perspective camera's near must not be negative, but is {lens.near:g}")
        if lens.far is not None and lens.far <= (lens.near or 0):
            raise Error(f"a camera's far ({lens.far:g}) must be beyond its near ({lens.near or 0})")
        return lens

    # The image is this fraction of the size at which it is shown, so strokes are scaled by it.
    _resolution_scale = 1.0

    def get_output_lens(self, lens: Lens, size: Size) -> tuple[Lens, Size]:
        """Return the lens and size of the final image, in whose pixels strokes are measured.

        They differ from this camera's `lens` and `size` only if its image is resampled.
        """
        return lens, size

    def project(self, points: ArrayLike, size: Size | None = None) -> Array:
        """Pixels (column, row) of world points, [..., 3] to [..., 2], with centres at integers.

        A point behind a perspective camera, or outside its distortion model's range, gives NaN.
        """
        size, view_from_world = self._resolve_size(size), self.view_from_world()
        ndc = self.compute_lens(size).project_to_ndc(
            validation.validate_points(points, "points") @ view_from_world[:3, :3].T
            + view_from_world[:3, 3]
        )
        return np.asarray((ndc * (1, -1) + 1) * np.divide(size, 2) - 0.5)

    def unproject(self, pixels: ArrayLike, depth: ArrayLike, size: Size | None = None) -> Array:
        """The inverse of `project`: world points, from pixels [..., 2] and their depths [...]."""
        size, coordinates = (
            self._resolve_size(size),
            validation.validate_numeric_array(pixels, "pixels"),
        )
        depths = validation.validate_numeric_array(depth, "depth")
        if coordinates.shape[-1:] != (2,) or depths.shape not in ((), coordinates.shape[:-1]):
            raise Error(
                f"pixels must have shape Nx2 and depth N, "
                f"not {coordinates.shape} and {depths.shape}"
            )
        lens = self.compute_lens(size)
        origins, directions = lens.generate_rays(convert_pixels_to_ndc(coordinates, size))
        distances = (
            depths if lens.is_equirectangular else (depths + origins[..., 2]) / -directions[..., 2]
        )
        points_view = origins + directions * distances[..., None]
        world_from_view = np.linalg.inv(self.view_from_world())
        return np.asarray(points_view @ world_from_view[:3, :3].T + world_from_view[:3, 3])

    def intrinsics(self, size: Size | None = None) -> Array:
        """OpenCV's 3x3 `K` for an image of `size`, without any distortion."""
        size = self._resolve_size(size)
        matrix = self.compute_lens(size).ndc_from_view
        if matrix[2].tolist() != [0, 0, -1, 0] or matrix[:, 3].any():
            raise Error(
                "only a perspective camera has intrinsics, centred on its origin; "
                f"this {type(self).__name__} projects by {matrix.tolist()}"
            )
        return np.asarray(
            np.linalg.solve(_compute_ndc_from_pixel(size), matrix[:, :3] * _OPENCV_AXIS_SIGNS) + 0.0
        )

    def extrinsics(self) -> Array:
        """OpenCV's 4x4 `camera_from_world`: x right, y down and z forward."""
        return np.asarray(_OPENGL_FROM_OPENCV @ self.view_from_world() + 0.0)

    def _resolve_size(self, size: Size | None) -> Size:
        return validation.validate_image_size(
            (self.size or DEFAULT_SIZE) if size is None else size, "size"
        )

    def get_focus_depth(self) -> float:
        """Return the depth of the focal plane: `focus`, or its default."""
        if self.focus is None:
            raise Error(
                "a camera with an aperture and no target needs a focus, "
                f"but aperture is {self.aperture:g} and focus is None"
            )
        return self.focus

    def _validate(self) -> None:
        self.view_from_world()
        self.compute_lens(DEFAULT_SIZE)


def convert_pixels_to_ndc(pixels: Array, size: Size) -> Array:
    """Convert [..., 2] (column, row) coordinates, with pixel centres at integers, to NDC."""
    return np.asarray(((pixels + 0.5) * np.divide(2, size) - 1) * (1, -1))


def _compute_ndc_from_pixel(size: Size) -> Array:
    width, height = size
    return np.array([[2 / width, 0, 1 / width - 1], [0, -2 / height, 1 - 1 / height], [0, 0, 1]])


class _LookAtBase(Camera):
    eye = Attribute(validation.validate_vec3)
    target = Attribute(validation.validate_vec3)
    up = Attribute(validation.validate_direction)
    near = Attribute(_validate_clip_distance)
    far = Attribute(_validate_clip_distance)
    _cached_view = 0, np.eye(4)

    def view_from_world(self) -> Array:
        if self._cached_view[0] != self.revision:
            matrix = transforms.compute_look_at_matrix(self.eye, self.target, self.up)
            self._cached_view = self.revision, validation.make_read_only(matrix)
        return self._cached_view[1]

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached view matrix: its revision could match by accident in another process."""
        return {name: value for name, value in vars(self).items() if name != "_cached_view"}

    def get_focus_depth(self) -> float:
        return self.focus or math.dist(self.eye, self.target)


class PerspectiveCamera(_LookAtBase):
    """See `Camera.perspective`."""

    fov = Attribute(validation.make_float_validator(0, 180, strict=True))

    def _build_lens(self, size: Size) -> Lens:
        focal = 1 / math.tan(math.radians(self.fov) / 2)
        matrix = [[focal * size[1] / size[0], 0, 0, 0], [0, focal, 0, 0], [0, 0, -1, 0]]
        return Lens(np.array(matrix), self.near, self.far)


class OrthographicCamera(_LookAtBase):
    """See `Camera.orthographic`."""

    height = Attribute(validation.validate_positive)

    def _build_lens(self, size: Size) -> Lens:
        scale = 2 / self.height
        matrix = [[scale * size[1] / size[0], 0, 0, 0], [0, scale, 0, 0], [0, 0, 0, 1]]
        return Lens(np.array(matrix), self.near, self.far)


class EquirectangularCamera(_LookAtBase):
    """See `Camera.equirectangular`."""

    def _build_lens(self, size: Size) -> Lens:
        for name in ("aperture", "near", "far"):
            if value := getattr(self, name):
                raise Error(f"an equirectangular camera has no {name}, but it is set to {value:g}")
        matrix = [[1 / math.pi, 0, 0, 0], [0, 2 / math.pi, 0, 0], [0, 0, -1, 0]]
        return Lens(np.array(matrix), None, None, EQUIRECTANGULAR)

    def intrinsics(self, size: Size | None = None) -> Array:
        raise Error("an equirectangular camera has no intrinsics: use project and unproject")


def _validate_intrinsics(value: Any, name: str) -> Array:
    K = validation.validate_float_array(value, name, (3, 3))
    if K[1, 0] != 0 or K[2].tolist() != [0, 0, 1] or K[0, 0] * K[1, 1] == 0:
        raise Error(f"{name} must be [[fx, skew, cx], [0, fy, cy], [0, 0, 1]], not {K.tolist()}")
    return K


def validate_pose(value: Any, name: str) -> Array:
    values = validation.validate_matrix_like(value, name)
    matrix = validation.validate_affine_matrix(
        np.vstack([values, (0, 0, 0, 1)]) if values.shape == (3, 4) else values, name
    )
    if np.linalg.matrix_rank(matrix[:3, :3]) < 3:
        raise Error(f"{name} is singular: {matrix[:3, :3].tolist()}")
    return matrix


def _validate_distortion(value: Any, name: str) -> Array | None:
    coefficients = np.ravel(0 if value is None else validation.validate_numeric_array(value, name))
    if coefficients[8:].any():
        raise Error(
            f"{name}: OpenCV's thin-prism and tilt terms, after the eighth, are not supported, "
            f"but they are {coefficients[8:].tolist()}"
        )
    return (
        validation.validate_float_array(coefficients[:8], name, (None,))
        if coefficients.any()
        else None
    )


class OpenCVCamera(Camera):
    """See `Camera.from_opencv`."""

    K = Attribute(_validate_intrinsics)
    camera_from_world = Attribute(validate_pose)
    distortion = Attribute(_validate_distortion)
    fisheye = Attribute(validation.validate_bool)
    near = Attribute(_validate_clip_distance)
    far = Attribute(_validate_clip_distance)

    def view_from_world(self) -> Array:
        return np.asarray(_OPENGL_FROM_OPENCV @ self.camera_from_world)

    def _build_lens(self, size: Size) -> Lens:
        matrix = _compute_ndc_from_pixel(self.size or size) @ self.K @ _OPENGL_FROM_OPENCV[:3]
        distortion = None
        if self.fisheye or self.distortion is not None:
            coefficients = [
                *(() if self.distortion is None else self.distortion.tolist()),
                *[0.0] * 8,
            ]
            if self.fisheye and any(coefficients[4:]):
                raise Error(f"a fisheye's distortion has only four terms, not {coefficients[:-8]}")
            distortion = Distortion(tuple(coefficients[: 4 if self.fisheye else 8]), self.fisheye)
        return Lens(matrix, self.near, self.far, distortion)


def _validate_scales(value: Any, name: str) -> Array:
    values = validation.validate_numeric_array(value, name).ravel()
    if len(values) > 2 or not (len(values) and values.min() > 0):
        raise Error(f"{name} must be one or two numbers above 0, not {values[:8].tolist()}")
    return validation.validate_float_array(values, name, (None,))


class WeakPerspectiveCamera(Camera):
    """See `Camera.weak_perspective`."""

    scale = Attribute(_validate_scales)
    translation = Attribute(lambda value, name: validation.validate_float_array(value, name, (2,)))
    camera_from_world = Attribute(validate_pose)
    distance = Attribute(validation.make_float_validator())

    def view_from_world(self) -> Array:
        shift = transforms.transform((*self.translation, self.distance))
        return np.asarray(_OPENGL_FROM_OPENCV @ shift @ self.camera_from_world)

    def _build_lens(self, size: Size) -> Lens:
        scale_x, scale_y = (
            self.scale if len(self.scale) == 2 else self.scale * (size[1] / size[0], 1)
        )
        return Lens(np.array([[scale_x, 0, 0, 0], [0, scale_y, 0, 0], [0, 0, 0, 1]]), None, None)


def _validate_projection(value: Any, name: str) -> Array:
    matrix = validation.validate_float_array(value, name, (4, 4))
    (zx, zy, _, _), (wx, wy, wz, ww) = matrix[2:]
    is_standard = not (zx or zy or wx or wy) and ((wz < 0 and ww == 0) or (wz == 0 and ww > 0))
    if not is_standard or np.linalg.det(matrix) == 0:
        raise Error(
            f"{name} must be an OpenGL projection for column vectors, "
            f"with (0, 0, -1, 0) or (0, 0, 0, 1) as its last row, not {matrix.tolist()}"
        )
    return matrix


class MatrixCamera(Camera):
    """See `Camera.from_matrices`."""

    view = Attribute(validate_pose)
    projection = Attribute(_validate_projection)

    def view_from_world(self) -> Array:
        return self.view

    def _build_lens(self, size: Size) -> Lens:
        matrix = self.projection / np.abs(self.projection[3]).max()
        (zz, zw), (wz, ww) = matrix[2:, 2:].tolist()
        depths = [  # at which z / w is -1 and 1
            (zw - ndc_z * ww) / (zz - ndc_z * wz) if zz != ndc_z * wz else math.inf
            for ndc_z in (-1, 1)
        ]
        near, far = sorted(math.inf if wz and depth <= 0 else depth for depth in depths)
        return Lens(matrix[[0, 1, 3]], near, None if far == math.inf else far)
