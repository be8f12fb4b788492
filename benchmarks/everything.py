"""Runs the benchmarks, one after another, and rewrites the figures and the chart of a page.

Each table replaces what stands between `<!-- NAME -->` and `<!-- end -->`.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import chart
from scores import Score, compute_geometric_mean, parse_scores

BENCHMARKS_DIRECTORY = Path(__file__).parent


class Benchmark(NamedTuple):
    title: str | None  # in the chart
    notes: str = ""  # the heading of their column
    options: tuple[str, ...] = ()
    needs_pyrender: bool = False
    needs_display: bool = False


BENCHMARKS = {
    "raster": Benchmark("Rasterizing, against llvmpipe", "Stages (ms)", ("--stages",)),
    "pbr": Benchmark("PBR, against pyrender", needs_pyrender=True),
    "primitives": Benchmark("Points and spheres, against llvmpipe"),
    "path": Benchmark("Path tracing, against Mitsuba 3", "Peer's variance over ours"),
    "rays": Benchmark("Ray queries, against Embree", "Memory"),
    "datasets": Benchmark("Datasets, against pyrender", needs_pyrender=True),
    "thumbnails": Benchmark("Thumbnails, against pyrender", "Drawn", needs_pyrender=True),
    "startup": Benchmark("Start-up, against pyrender", needs_pyrender=True),
    "loading": Benchmark("Loading, against trimesh", "Size"),
    "live": Benchmark("Simulations, against GGUI", "Cost", needs_display=True),
    "window": Benchmark("Showing a frame, against a bare window", needs_display=True),
    "drawing": Benchmark(None, "In proportion", ("--fills",)),
    "features": Benchmark(None, "Set-up and first frame; peak memory"),
    "interfaces": Benchmark(None, "Its peak memory; the window", needs_display=True),
    "long_jobs": Benchmark(None, "MiB resident at each quarter"),
}


def run_benchmark(name: str, args: argparse.Namespace) -> list[Score]:
    benchmark = BENCHMARKS[name]
    command = [
        sys.executable,
        BENCHMARKS_DIRECTORY / f"{name}.py",
        "--backend",
        args.backend,
        *benchmark.options,
    ]
    command += [args.peer_python] * benchmark.needs_pyrender
    if benchmark.needs_display:
        command = ["xvfb-run", "-a", "-s", "-screen 0 2600x800x24", *command]
    print(f"== {name}", flush=True)
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    print(text, flush=True)
    return [] if "WRONG RESULT" in text else parse_scores(text)


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 99.5 else f"{value:#.3g}"


def format_table(scores: list[Score], notes: str) -> str:
    comparisons = [entry for entry in scores if entry.speed]
    rows = [
        ["Case", "Ours (ms)", *["Peer (ms)", "Speed"] * bool(comparisons), *[notes] * bool(notes)]
    ]
    rows.append(["---"] * len(rows[0]))
    for name, ours, peer, speed, note in scores:
        peer_cells = [_format_number(peer), f"{speed:.2f}x" if speed else ""] * bool(comparisons)
        rows.append([name, _format_number(ours), *peer_cells, *[note] * bool(notes)])
    mean = (
        f"\n\nGeometric mean: {compute_geometric_mean(comparisons):.2f}x."
        if len(comparisons) > 2
        else ""
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + mean


def _make_section_pattern(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.S)


def parse_page_speeds(page: str) -> dict[str, list[float]]:
    return {
        entry.title: [
            *map(float, re.findall(r"\| ([\d.]+)x \|", _make_section_pattern(name).search(page)[0]))
        ]
        for name, entry in BENCHMARKS.items()
        if entry.title
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", help="the Python that has pyrender")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    parser.add_argument(
        "--page", type=Path, default=BENCHMARKS_DIRECTORY.parent / "docs/performance.md"
    )
    args = parser.parse_args()
    page, failed = args.page.read_text(encoding="utf-8"), []
    for name in args.only:
        if scores := run_benchmark(name, args):
            rows = f"\n{format_table(scores, BENCHMARKS[name].notes)}\n\n"
            page = _make_section_pattern(name).sub(rows, page, count=1)
            args.page.write_text(page, encoding="utf-8")
        else:
            failed.append(name)
    chart_path = args.page.parent / "images" / f"{args.page.stem}.svg"
    chart_path.parent.mkdir(exist_ok=True)
    chart_path.write_text(
        chart.draw_chart_svg(parse_page_speeds(page), args.backend), encoding="utf-8"
    )
    if failed:
        print("no valid results from:", ", ".join(failed))
    return len(failed)


if __name__ == "__main__":
    sys.exit(main())
