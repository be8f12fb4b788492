"""An offline turntable: `-o spin.webp` (or .gif or .mp4) writes a seamless loop."""

import show

import ti_render as tr

output = show.options.output or "turntable.webp"
renderer = tr.Renderer((640, 360), tr.Raster(msaa=8), tonemap="neutral")
footage = tr.turntable(
    tr.gallery.materials(), renderer=renderer, duration=show.options.seconds or 6
)
if str(output).lower().endswith(show.VIDEO_SUFFIXES):
    tr.save_video(footage, output)
else:
    next(iter(footage)).save(output)
print(f"wrote {output}")
