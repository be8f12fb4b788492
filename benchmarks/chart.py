"""Draws speeds on a logarithmic scale: a dot for each case, and a bar to each geometric mean."""

import math
import statistics
from html import escape

WIDTH, LEFT, RIGHT, TOP, ROW_HEIGHT = 860, 290, 70, 56, 28


def draw_chart_svg(speeds: dict[str, list[float]], backend: str) -> str:
    rows = {title: values for title, values in speeds.items() if values}
    powers = [0, 1, *(math.log2(value) for values in rows.values() for value in values)]
    low, high, bottom = (
        math.floor(min(powers)),
        math.ceil(max(powers)),
        TOP + ROW_HEIGHT * len(rows),
    )

    def compute_x(speed: float) -> float:
        return round(LEFT + (math.log2(speed) - low) / (high - low) * (WIDTH - LEFT - RIGHT), 1)

    def make_text(x: float, y: float, label: str, anchor: str = "middle") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(label)}</text>'

    title = f"Times the peer's speed, on {backend}: each case, and the geometric mean"
    parts = ['<rect width="100%" height="100%" fill="white"/>', make_text(WIDTH / 2, 22, title)]
    for speed in (2.0**power for power in range(low, high + 1)):
        x, stroke_color = compute_x(speed), "#444" if speed == 1 else "#ddd"
        parts += [
            f'<path d="M{x} {TOP}V{bottom}" stroke="{stroke_color}"/>',
            make_text(x, TOP - 8, f"{speed:g}x"),
        ]
    for row, (name, values) in enumerate(rows.items()):
        y, mean = TOP + ROW_HEIGHT * (row + 0.5), statistics.geometric_mean(values)
        color = "#8fc9a3" if mean >= 1 else "#f0b08a"
        parts.append(
            f'<path d="M{compute_x(1)} {y}H{compute_x(mean)}" stroke="{color}" stroke-width="16"/>'
        )
        parts += [
            f'<circle cx="{compute_x(case_speed)}" cy="{y}" r="3" opacity="0.55"/>'
            for case_speed in values
        ]
        parts += [
            make_text(LEFT - 10, y + 4, name, "end"),
            make_text(WIDTH - 12, y + 4, f"{mean:.1f}x", "end"),
        ]
    size = f'width="{WIDTH}" height="{bottom + 12}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>", ""])
