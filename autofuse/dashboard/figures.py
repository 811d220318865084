"""Measurements as people read them. The pages and the commands share these."""

from datetime import datetime

ABSENT = "–"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def microseconds(time_us: float | None) -> str:
    return ABSENT if time_us is None else f"{_rounded(time_us)} µs"


def bandwidth(gb_per_s: float | None) -> str:
    return ABSENT if gb_per_s is None else _rounded(gb_per_s)


def ratio(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.2f}×"


def percent(share: float | None) -> str:
    return ABSENT if share is None else f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def count(number: object) -> str:
    return f"{number:,}" if isinstance(number, int) else ABSENT


def size(byte_count: object) -> str:
    if not isinstance(byte_count, int | float):
        return ABSENT
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if byte_count >= scale:
            return f"{round(byte_count / scale, 1):g} {unit}"
    return f"{byte_count:.0f} B"


def moment(time: datetime | None) -> str:
    return ABSENT if time is None else f"{time:%Y-%m-%d %H:%M} UTC"
