"""What `autofuse bench` shows."""

from __future__ import annotations

from collections.abc import Mapping

from autofuse.commands.output import counted, note, print_json, print_table
from autofuse.dashboard import figures
from autofuse.store import records
from autofuse.tuner.problem import Problem, Settings
from autofuse.tuner.retiming import Retiming, retime

_HEADINGS = ("id", "workload", "shape", "device", "record", "now", "default", "unfused", "gain", "of copy", "note")


def run_bench(
    stored: Mapping[int, tuple[records.Problem, records.Best]], settings: Settings, tolerance: float, as_json: bool
) -> int:
    """Returns 1 if a schedule has regressed, or if none could be timed."""
    results = dict(zip(stored, retime(list(stored.values()), settings), strict=True))
    if as_json:
        print_json([_as_data(number, result, tolerance) for number, result in results.items()])
    else:
        print_table(_HEADINGS, [_cells(number, result, tolerance) for number, result in results.items()])
    for number, result in results.items():
        if result.error:
            note(f"error: schedule {number}: {result.error}")
    if regressions := sum(result.has_regressed(tolerance) for result in results.values()):
        note(f"{counted(regressions, 'schedule')} regressed. `autofuse tune --again` searches for better ones.")
    elif not any(result.time_us for result in results.values()):
        note("None of these schedules is for a device of this machine.")
        return 1
    return 1 if regressions else 0


def _verdict(result: Retiming, tolerance: float) -> str:
    if result.time_us is None:
        return "failed" if result.error else "no such device"
    return "slower" if result.has_regressed(tolerance) else "ok"


def _cells(number: int, result: Retiming, tolerance: float) -> list[str]:
    now = result.time_us
    return [
        str(number),
        result.record.name,
        Problem.from_record(result.record).shapes,
        result.record.device.name,
        *map(figures.microseconds, (result.best.time_us, now, result.default_us, result.unfused_us)),
        figures.ratio(result.unfused_us / now if now and result.unfused_us else None),
        figures.percent(result.copy_us / now if now and result.copy_us else None),
        _verdict(result, tolerance),
    ]


def _as_data(number: int, result: Retiming, tolerance: float) -> dict[str, object]:
    return {
        "id": number,
        "workload": result.record.name,
        "shape": Problem.from_record(result.record).shapes,
        "device": result.record.device.name,
        "record_us": result.best.time_us,
        **{name: getattr(result, name) for name in ("time_us", "default_us", "unfused_us", "copy_us", "error")},
        "verdict": _verdict(result, tolerance),
    }
