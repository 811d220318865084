"""Printing: tables and colour on a terminal, plain text in a pipe. Only data goes to standard output."""

import json
import sys
from collections.abc import Sequence
from datetime import datetime

from rich import box
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from autofuse.dashboard import figures
from autofuse.store.catalog import Result

_HEADINGS = ("id", "workload", "shape", "device", "default", "tuned", "gain", "GB/s", "of copy", "trials", "note")
_PROSE = ("workload", "shape", "device", "note")


def printable(text: str) -> str:
    """Text from a database with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def note(message: str) -> None:
    print(message, file=sys.stderr)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2, default=datetime.isoformat))


def print_code(code: str, language: str) -> None:
    code = code.rstrip("\n")
    if sys.stdout.isatty():
        coloured = Syntax(code, language, theme="ansi_dark", background_color="default").highlight(code)
        Console().print(coloured, soft_wrap=True, end="")
    else:
        print(code)


def print_table(headings: Sequence[str], cells: Sequence[Sequence[str]]) -> None:
    """Tab-separated in a pipe."""
    rows = [[printable(cell) for cell in row] for row in cells]
    if not sys.stdout.isatty():
        for row in (headings, *rows):
            print("\t".join(row))
        return
    columns = {heading: [row[number] for row in rows] for number, heading in enumerate(headings)}
    # Width is scarce. A device that every row shares becomes the caption, and an empty column is left out.
    caption = f"on {columns.pop('device')[0]}" if len(set(columns.get("device", ()))) == 1 else ""
    columns = {heading: column for heading, column in columns.items() if any(column)}
    console = Console()
    if sum(max(map(len, [heading, *column])) + 2 for heading, column in columns.items()) > console.width:
        for heading in ("shape", "device"):
            if {"workload", heading} <= set(columns):
                pairs = zip(columns["workload"], columns.pop(heading), strict=True)
                columns["workload"] = [f"{above}\n {below}" for above, below in pairs]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.caption, table.caption_justify = Text(caption, "dim"), "left"
    for heading in columns:
        is_prose = heading in _PROSE
        table.add_column(heading, justify="left" if is_prose else "right", no_wrap=not is_prose, overflow="fold")
    for shown in zip(*columns.values(), strict=True):
        table.add_row(*map(Text, shown))
    console.print(table)


def print_results(results: Sequence[Result]) -> None:
    print_table(_HEADINGS, [_cells(result) for result in results])


def _cells(result: Result) -> list[str]:
    return [
        str(result.shape_id),
        str(result.workload),
        str(result.shape),
        str(result.device),
        figures.microseconds(result.default_us),
        figures.microseconds(result.time_us),
        figures.ratio(result.gain),
        figures.bandwidth(result.gb_per_s),
        figures.percent(result.copy_share),
        str(result.trials),
        " ".join(result.marks),
    ]
