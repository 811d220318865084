"""Draws the results of benchmarks.gpu with Matplotlib: python -m benchmarks.chart results.json docs/suite.svg"""

import argparse
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from benchmarks import report

SERIES = {
    "inductor": {"label": "torch.compile", "color": "#e8710a", "marker": "s", "s": 26},
    "best_peer": {"label": "best peer", "color": "#5f6368", "marker": "|", "s": 110},
    "default": {"label": "autofuse, untuned", "edgecolor": "#1a73e8", "facecolor": "white", "s": 34},
    "tuned": {"label": "autofuse, tuned", "color": "#1a73e8", "s": 34},
}
TICKS = (1, 1.25, 1.5, 2, 3, 5, 10, 20)


def draw(results: dict) -> Figure:
    rows = {name: row for name, row in results["rows"].items() if "copy" in row}
    ratios = {name: {key: row[key] / row["copy"] for key in SERIES if key in row} for name, row in rows.items()}
    names = sorted(ratios, key=lambda name: ratios[name].get("inductor", 0))
    figure = Figure(figsize=(8.5, 1.3 + 0.23 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(1, color="black", linewidth=0.8)
    for key, style in SERIES.items():
        if points := [(ratios[name][key], place) for place, name in enumerate(names) if key in ratios[name]]:
            axes.scatter(*zip(*points, strict=True), zorder=3, **style)
    axes.set_xscale("log")
    ticks = [tick for tick in TICKS if tick <= axes.get_xlim()[1]]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(names)), names)
    axes.set(ylim=(-0.7, len(names) - 0.3), xlabel=f"Time over a plain copy's, {results['device']} (less is better)")
    axes.tick_params(length=0)
    axes.grid(color="#e8eaed")
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(SERIES), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("picture", type=Path, help="an .svg or .png file")
    options = parser.parse_args()
    with rc_context({"font.size": 9, "svg.hashsalt": "autofuse"}):
        draw(report.read(options.results)).savefig(options.picture, dpi=150, metadata={"Date": None})


if __name__ == "__main__":
    main()
