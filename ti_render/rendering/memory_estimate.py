"""Estimates a frame's memory, to reject one that would not fit before rendering starts."""

from ti_render.core import memory
from ti_render.core.validation import Size
from ti_render.rendering.request import RenderRequest
from ti_render.scene.cameras.models import Camera

# Bytes per pixel. The last four are the sizes of working arrays.
_OUTPUT_BYTES = {"color": 4, "uv": 8, "flow": 8, "objects": 0}
_OUTPUT_BYTES |= dict.fromkeys(("depth", "distance", "label", "instance", "triangle"), 4)
_VECTOR_BYTES = 12  # any other output
_SURFACE_BYTES, _FLOW_BYTES, _DISTORTION_BYTES, TRACING_BYTES_PER_PIXEL = 36, 24, 220, 80
_MIN_CHECKED_PIXELS = 1 << 17  # smaller frames always fit


def check_frame_memory(
    request: RenderRequest, camera: Camera, size: Size, ssaa: int = 1, view_count: int = 1
) -> None:
    """Raise `Error` unless all views' outputs and one view's working arrays fit in memory."""
    pixel_count = size[0] * size[1]
    if pixel_count * ssaa**2 * view_count < _MIN_CHECKED_PIXELS:
        return
    output_bytes = sum(_OUTPUT_BYTES.get(name, _VECTOR_BYTES) for name in request.names)
    working_bytes = _SURFACE_BYTES * (not request.is_single_pass) + _FLOW_BYTES * (
        "flow" in request.names
    )
    if camera.compute_lens(size).distortion is not None:
        working_bytes += _DISTORTION_BYTES * ssaa**2
    description = "an image" if view_count == 1 else f"a set of {view_count:,} views"
    memory.check_available(
        pixel_count * (output_bytes * view_count + working_bytes),
        f"{description} of {size[0]}x{size[1]}",
    )
