"""The cost of showing a frame in the viewer, against a bare `ti.GUI(fast_gui=True)`.

The bare window does `set_image` of a field of bytes, then `show`. The viewer lays out its overlay,
paints a new image under it and shows that. Rendering is in neither. They alternate, so that
drift cancels. It needs a display, such as `xvfb-run -s "-screen 0 1280x720x24"`.
"""

import argparse
import sys
from time import perf_counter

import numpy as np
from scores import ScoreTable

import ti_render as tr
from ti_render.apps.viewer.dynamic_resolution import scale_size
from ti_render.backend.types import ti
from ti_render.scene.animation.clips import Animation

SIZE = (1280, 720)
CASES = {  # the image's scale, and the panels that are open beyond the usual ones
    "playing a clip": (1.0, ()),
    "stretched from half size": (0.5, ()),
    "settings and stage times": (1.0, ("shows_settings", "shows_timings")),
    "help": (1.0, ("shows_help",)),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--window", default="gui", help="gui or ggui")
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--worst", type=float, default=1.5, help="fail above this ratio of times")
    args = parser.parse_args()
    tr.init(args.backend)

    bare = ti.GUI("bare", SIZE, fast_gui=True)
    bare.fps_limit = None
    image = ti.Vector.field(3, ti.u8, SIZE)
    image.fill(128)

    def show_bare() -> None:
        bare.set_image(image)
        bare.show()

    scene = tr.Scene()
    scene.add(tr.shapes.torus())
    scene.add_rig([Animation("Clip", 4.0, {})], [])
    scores = ScoreTable()
    with tr.Viewer(scene, size=SIZE, window=args.window) as viewer:
        viewer.slider("A slider", 0, 1, 0.5)
        viewer.play()
        state, presenter = viewer._state, viewer._presenter
        for name, (scale, panels) in CASES.items():
            color = tr.render(scene, size=scale_size(SIZE, scale)).color
            for panel in panels:
                setattr(state, panel, True)
            seconds = np.zeros((2, args.rounds))
            for step in range(args.rounds):
                state.image._color = color.copy()
                state.playback.advance(1 / 60)
                for index, show in enumerate([presenter.show, show_bare]):
                    start = perf_counter()
                    show()
                    seconds[index, step] = perf_counter() - start
            scores.add(name, seconds)
    return scores.print_summary(0, 1 / args.worst)


if __name__ == "__main__":
    sys.exit(main())
