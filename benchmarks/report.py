"""Prints the Markdown table of results that a benchmark saved with --json. Needs no GPU.

Several files of one benchmark make one table, in which a later file's row replaces an earlier one's.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

Results = dict[str, Any]
"""The facts of a run, its `title`, `columns`, `means` and `groups` as `harness.Table` describes them, and `rows`."""

LAYOUT = ("title", "columns", "means", "groups", "rows")


def read(paths: list[Path]) -> Results:
    runs = [json.loads(path.read_text()) for path in paths]
    return runs[-1] | {part: {k: v for run in runs for k, v in run[part].items()} for part in ("rows", "groups")}


def heading(results: Results) -> str:
    facts = ", ".join(f"{name}: {value}" for name, value in results.items() if name not in LAYOUT)
    columns = results["columns"]
    return f"\n{facts}\n\n{_line([results['title'], *columns])}\n{_line(['---', *['---:'] * len(columns)])}"


def row_line(results: Results, name: str) -> str:
    row, cells = results["rows"][name], []
    for key in results["columns"].values():
        value = row.get(key, "")
        is_fine = isinstance(value, float) and (key in results["means"] or value < 1)
        cells.append(f"{value:.{2 if is_fine else 1}f}" if isinstance(value, float) else str(value))
    return _line([name + (f" (FAILED: {row['problem']})" if row.get("problem") else ""), *cells])


def mean_line(results: Results, group: str) -> str:
    """A column gets a mean only if every row of the group has it. Empty if none does."""
    rows, cells = [results["rows"].get(name, {}) for name in results["groups"][group]], []
    for key in results["columns"].values():
        is_whole = key in results["means"] and all(isinstance(row.get(key), float) for row in rows)
        cells.append(f"**{statistics.geometric_mean(row[key] for row in rows):.2f}**" if is_whole else "")
    return _line([f"**{group}, geometric mean**", *cells]) if any(cells) else ""


def markdown(results: Results) -> str:
    rows = [row_line(results, name) for name in results["rows"]]
    means = [mean_line(results, group) for group in results["groups"]]
    return "\n".join(filter(None, [heading(results), *rows, *means]))


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    print(markdown(read(parser.parse_args().results)))


if __name__ == "__main__":
    main()
