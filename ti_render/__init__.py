"""A fast, exact 3D renderer that needs no OpenGL or screen.

import ti_render as tr

tr.render(tr.load("chair.obj")).save("chair.png")
"""

import lazy_loader as _lazy_loader

from ti_render.backend.platform import forks as _forks  # noqa: F401 (registers the fork handler)

__version__ = "0.1.0"

# `__init__.pyi` lists the public names. Each is imported on first use, so that building or loading
# a scene does not import Taichi.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
