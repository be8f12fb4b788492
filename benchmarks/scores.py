"""Prints a benchmark's results, a line for each case, and reads such lines back."""

import re
from typing import NamedTuple

import numpy as np

_LINE = re.compile(r"^(\S.*?) +([\d.]+) ms(?:  peer +([\d.]+) ms +([\d.]+)x)?(?:  (.*))?$", re.M)


class Score(NamedTuple):
    name: str
    ours: float  # milliseconds
    peer: float | None = None
    speed: float | None = None
    note: str = ""

    def __str__(self) -> str:
        comparison = "" if self.peer is None else f"  peer {self.peer:9.2f} ms {self.speed:6.2f}x"
        return f"{self.name:38} {self.ours:9.2f} ms{comparison}  {self.note}".rstrip()


def parse_scores(text: str) -> list[Score]:
    return [
        Score(name, *(float(entry) if entry else None for entry in numbers), note)
        for name, *numbers, note in _LINE.findall(text)
    ]


def compute_geometric_mean(scores: list[Score]) -> float:
    return float(np.exp(np.mean([np.log(entry.speed) for entry in scores if entry.speed])))


class ScoreTable:
    def __init__(self) -> None:
        self._scores: list[Score] = []
        self._incorrect_names: list[str] = []

    def add(
        self,
        name: str,
        seconds: np.ndarray,
        is_correct: bool = True,
        note: str = "",
        quality_ratio: float = 1,
    ) -> None:
        """`seconds` is [ours or peer, round]. `quality_ratio` multiplies the speed."""
        speed = float(np.median(seconds[1] / seconds[0])) * quality_ratio
        self._scores.append(Score(name, *np.median(seconds, axis=1) * 1e3, speed, note))
        self._incorrect_names += [] if is_correct else [name]
        print(self._scores[-1], flush=True)

    def print_summary(self, min_mean: float, min_speed: float) -> int:
        """Print the summary, and return the exit status."""
        mean, worst = (
            compute_geometric_mean(self._scores),
            min(self._scores, key=lambda entry: entry.speed),
        )
        print(f"geometric mean {mean:.2f}x, worst {worst.speed:.2f}x ({worst.name})")
        if self._incorrect_names:
            print("WRONG RESULT:", "; ".join(self._incorrect_names))
        return int(bool(self._incorrect_names) or mean < min_mean or worst.speed < min_speed)
