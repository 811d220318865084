"""Plotly figures, as the plain data that plotly.js draws. Colours that follow the theme are named `--variable`."""

from __future__ import annotations

import html
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, cycle

from autofuse.dashboard import figures
from autofuse.store.catalog import Result
from autofuse.store.records import Json, Trial

_SERIES = ("--accent", "--second", "--good", "--third", "--bad")
_WIDEST_LINEAR = 5  # times that span more than this ratio get a logarithmic axis


def _text(text: str) -> str:
    """Plotly reads tags in labels, so the database's text is escaped."""
    return html.escape(text, quote=False)


def _axis(title: str, **settings: Json) -> Json:
    return {"title": {"text": title, "standoff": 10}, **settings}


def bandwidth(results: Sequence[Result]) -> Json:
    """For each device, the speed of the tuned and default schedules and of a copy, against the bytes moved."""
    by_device: dict[str, list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda result: result.moved_bytes or 0):
        if (result.moved_bytes or 0) > 0 and result.time_us:
            by_device[result.device].append(result)
    if not by_device:
        return None
    traces = []
    for (device, points), colour in zip(sorted(by_device.items()), cycle(_SERIES)):
        for label, field, dash, symbol in (
            ("tuned", "time_us", "solid", "circle"),
            ("default", "default_us", "dash", "circle-open"),
            ("copy", "copy_us", "dot", "line-ew-open"),
        ):
            times = [getattr(point, field) for point in points]
            name = f"{_text(device)}: {label}" if len(by_device) > 1 else label
            traces.append(
                {
                    "name": name,
                    "x": [point.moved_bytes for point in points],
                    "y": [(p.moved_bytes or 0) / t / 1000 if t else None for p, t in zip(points, times, strict=True)],
                    "text": [
                        f"{_text(p.shape)}<br>{figures.microseconds(t)}" for p, t in zip(points, times, strict=True)
                    ],
                    "hoverinfo": "text+name",
                    "mode": "lines+markers",
                    "line": {"color": colour, "dash": dash, "width": 2.5 if label == "tuned" else 1.25},
                    "marker": {"color": colour, "symbol": symbol, "size": 14 if label == "copy" else 8},
                }
            )
    layout = {
        "xaxis": _bytes_axis([size for trace in traces for size in trace["x"]]),
        "yaxis": _axis("GB/s", rangemode="tozero", separatethousands=True, exponentformat="none"),
    }
    return {"data": traces, "layout": layout}


def progress(trials: Mapping[int, Trial], result: Result) -> Json:
    """Each trial's time and the best so far, between the default schedule and the floor."""
    trials = {key: trial for key, trial in trials.items() if not trial.status.is_skipped}
    timed = [(n, key, trial, trial.time_us) for n, (key, trial) in enumerate(trials.items(), 1) if trial.time_us]
    if not timed:
        return None
    numbers, times = [number for number, *_ in timed], [time_us for *_, time_us in timed]
    traces: list[Json] = [
        {
            "name": "trial",
            "x": numbers,
            "y": times,
            "customdata": [key for _, key, _, _ in timed],
            "text": [f"trial {key} {_text(trial.phase)}<br>{figures.microseconds(t)}" for _, key, trial, t in timed],
            "hoverinfo": "text",
            "mode": "markers",
            "marker": {"color": "--muted", "size": 6, "opacity": 0.5},
        },
        _line("best so far", [*numbers, len(trials)], [*accumulate(times, min), min(times)], "--accent", "solid", 2.5),
    ]
    for name, time_us, colour in (("default", result.default_us, "--second"), ("copy", result.copy_us, "--good")):
        if time_us:
            traces.append(_line(name, [0, len(trials)], [time_us, time_us], colour, "dash", 1.25))
    # A few very slow candidates would flatten the rest; zooming out shows them.
    low = min(min(times), result.copy_us or math.inf)
    high = max(sorted(times)[int(0.95 * len(times))], result.default_us or 0)
    return {"data": traces, "layout": {"xaxis": _axis("trials", rangemode="tozero"), "yaxis": _time_axis(low, high)}}


def _time_axis(low: float, high: float) -> Json:
    shown = [low / 1.06, high * 1.06]
    if low <= 0 or high < _WIDEST_LINEAR * low:
        return _axis("µs", range=shown, tickformat=",~g")
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 2)
    ticks = [step * 10.0**power for power in powers for step in (1, 2, 5)]
    return _axis("µs", type="log", range=list(map(math.log10, shown)), tickvals=ticks, tickformat=",~g")


def _bytes_axis(sizes: Sequence[int]) -> Json:
    low, high = math.floor(math.log2(min(sizes)) - 0.2), math.ceil(math.log2(max(sizes)) + 0.2)
    ticks = [2**power for power in range(max(low, 0), high + 1, math.ceil((high - low) / 6))]
    shown = [power * math.log10(2) for power in (low, high)]
    return _axis("bytes moved", type="log", range=shown, tickvals=ticks, ticktext=list(map(figures.size, ticks)))


def _line(name: str, x: list[int], y: list[float], colour: str, dash: str, width: float) -> Json:
    line = {"color": colour, "dash": dash, "width": width, "shape": "hv"}
    return {"name": name, "x": x, "y": y, "mode": "lines", "hoverinfo": "skip", "line": line}
