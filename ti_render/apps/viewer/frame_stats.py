"""Frame rate and stage timings, averaged for display."""

import time
from collections import defaultdict
from collections.abc import Mapping

_PERIOD_SECONDS = 0.5


class FrameStats:
    """Averages that are updated every `_PERIOD_SECONDS`.

    Attributes:
        frame_rate: Frames per second while the image is changing; `None` when it is static.
        stages: Mean seconds per frame, by stage name.
    """

    def __init__(self) -> None:
        self.frame_rate: float | None = None
        self.stages: dict[str, float] = {}
        self._stage_totals: dict[str, float] = defaultdict(float)
        self._frame_count, self._moving_frame_count = 0, 0
        self._configuration: object = None
        self._period_start = time.perf_counter()

    def record(self, stages: Mapping[str, float], is_moving: bool, configuration: object) -> None:
        """Record one loop iteration. `stages` is empty if it rendered nothing.

        The averages restart when `configuration` or `is_moving` changes.
        """
        now = time.perf_counter()
        if stages and (configuration, is_moving) != self._configuration:
            self._stage_totals.clear()
            self._configuration, self._frame_count, self.stages = (
                (configuration, is_moving),
                0,
                dict(stages),
            )
            if not is_moving:
                self.frame_rate, self._moving_frame_count = None, 0
        for name, seconds in stages.items():
            self._stage_totals[name] += seconds
        self._frame_count += bool(stages)
        if is_moving:
            self._moving_frame_count += 1
        if now - self._period_start >= _PERIOD_SECONDS:
            # A drag does not produce motion in every iteration.
            is_steady = is_moving or self._moving_frame_count > 3
            self.frame_rate = (
                self._moving_frame_count / (now - self._period_start) if is_steady else None
            )
            if self._frame_count:
                self.stages = {
                    name: total / self._frame_count for name, total in self._stage_totals.items()
                }
            self._stage_totals.clear()
            self._frame_count, self._moving_frame_count, self._period_start = 0, 0, now
        elif not self._moving_frame_count and not self._frame_count and self.frame_rate is None:
            self._period_start = now  # start the next period at the next motion
