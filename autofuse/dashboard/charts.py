"""What the charts show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, cycle

from autofuse.dashboard import figures
from autofuse.dashboard.drawing import Axis, Chart, Dot, Line, draw
from autofuse.store.catalog import Result
from autofuse.store.records import Trial

Link = Callable[[int], str]

_HALF_WIDTH, _FULL_WIDTH = 642, 1302  # of a card, in the widest layout of style.css
_DEVICE_COLOURS = ("accent", "second", "good", "third", "bad")
_WIDEST_LINEAR = 5  # times that span more than this ratio get a logarithmic axis
_MARGIN = 1.06


def _number(value: float) -> str:
    return f"{value:,.10g}"


def bandwidth(results: Sequence[Result], link_to_shape: Link) -> Chart | None:
    """For each device, the speed of the tuned and default schedules and of a copy, against the bytes moved."""
    series: dict[tuple[str, str], list[tuple[int, float, Result]]] = defaultdict(list)
    for result in sorted(results, key=lambda result: (result.device, result.moved_bytes or 0)):
        for kind, time_us in (("tuned", result.time_us), ("default", result.default_us), ("copy", result.copy_us)):
            if result.moved_bytes and time_us and min(result.moved_bytes, time_us) > 0:
                series[result.device, kind].append((result.moved_bytes, time_us, result))
    colours = dict(zip(dict.fromkeys(device for device, _ in series), cycle(_DEVICE_COLOURS)))
    lines, dots = [], []
    for (device, kind), points in series.items():
        name, colour = f"{device}: {kind}" if len(colours) > 1 else kind, colours[device]
        speeds = [(float(size), size / time_us / 1000) for size, time_us, _ in points]
        for place, (_, time_us, result) in zip(speeds, points, strict=True):
            text = f"{result.shape}\n{name}: {figures.microseconds(time_us)}, {figures.bandwidth(place[1])} GB/s"
            if kind != "copy":
                dots.append(Dot(*place, colour, text, link_to_shape(result.shape_id), is_hollow=kind == "default"))
        if len(speeds) == 1:  # a line needs some length to be seen
            speeds = [(speeds[0][0] * scale, speeds[0][1]) for scale in (0.8, 1.25)]
        lines.append(Line(name, speeds, colour, {"tuned": "solid", "default": "dashed", "copy": "dotted"}[kind]))
    if not dots:
        return None
    sizes, rates = zip(*(point for line in lines for point in line.points), strict=True)
    x = Axis("bytes moved", min(sizes) / 1.7, max(sizes) * 1.7, figures.size, "binary")
    dots.sort(key=lambda dot: not dot.is_hollow)
    return draw(_HALF_WIDTH, x, Axis("GB/s", 0, max(rates) * _MARGIN, _number), lines, dots)


def progress(trials: Mapping[int, Trial], result: Result, link_to_trial: Link) -> Chart | None:
    """Each trial's time and the best so far, between the default schedule and the floor."""
    tried = [(key, trial) for key, trial in trials.items() if not trial.status.is_skipped]
    timed = [(n, key, trial.phase, trial.time_us) for n, (key, trial) in enumerate(tried, 1) if trial.time_us]
    if not timed:
        return None
    numbers, times = [number for number, *_ in timed], [time_us for *_, time_us in timed]
    steps = [*zip(numbers, accumulate(times, min), strict=True), (len(tried) + 1, min(times))]
    lines, levels = [Line("best so far", steps, "accent", is_stepped=True)], []
    for name, level, colour in (("default", result.default_us, "second"), ("copy", result.copy_us, "good")):
        if level and level > 0:
            lines.append(Line(name, [(0, level), (len(tried) + 1, level)], colour, "dashed"))
            levels.append(level)
    # A few very slow candidates would flatten the rest, so they are drawn hollow, at the top.
    low, high = min(times + levels), max([sorted(times)[int(0.95 * len(times))], *levels])
    dots = [
        Dot(n, min(t, high), "muted", f"trial {key} {phase}\n{figures.microseconds(t)}", link_to_trial(key), t > high)
        for n, key, phase, t in timed
    ]
    y = Axis("µs", low / _MARGIN, high * _MARGIN, _number, "linear" if high < _WIDEST_LINEAR * low else "decimal")
    return draw(_FULL_WIDTH, Axis("trials", 0, len(tried) + 1, _number, "count"), y, lines, dots)
