"""The Cornell box, path traced. The image refines whenever the camera rests."""

import show

import ti_render as tr

samples = 1024 if show.options.output is None else 32
show.show_scene(tr.gallery.cornell(), method=tr.PathTrace(samples), tonemap="neutral", seconds=0)
