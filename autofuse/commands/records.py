"""`ls` and `rm`, and choosing the shapes that a command acts on."""

import sys
from dataclasses import asdict, replace

import typer

from autofuse.commands.output import counted, note, print_json, print_results
from autofuse.errors import AutofuseError
from autofuse.store.catalog import Catalog, Result
from autofuse.store.catalog import Selection as Selection
from autofuse.store.errors import MissingRecordError
from autofuse.store.store import Store


def chosen(catalog: Catalog, selection: Selection) -> list[Result]:
    """The selected shapes. A name that selects nothing is taken for a mistake."""
    for name in selection.names:
        if not catalog.results(replace(selection, names=[name]), limit=1):
            raise MissingRecordError(
                f"Nothing in {catalog.location} matches {name!r}. `autofuse ls` lists what it holds."
            )
    return catalog.results(selection, "id")


def ls(db: str | None, selection: Selection, order: str, as_json: bool) -> None:
    catalog = Catalog(db)
    results = catalog.results(selection, order)
    if as_json:
        print_json([asdict(result) for result in results])
    elif results:
        print_results(results)
    elif selection == Selection():
        note(f"Nothing is tuned yet in {catalog.location}. Run: autofuse tune workload.py")
    else:
        note(f"Nothing in {catalog.location} matches.")


def remove(db: str | None, selection: Selection, *, keep_schedules: bool, confirmed: bool, as_json: bool) -> None:
    results = chosen(Catalog(db), selection)
    trials, shapes = counted(sum(result.trials for result in results), "trial"), counted(len(results), "shape")
    what = f"{trials} of {shapes}" if keep_schedules else f"{shapes} with {trials}"
    if results and not confirmed:
        if as_json or not sys.stdin.isatty():
            raise AutofuseError(f"This would delete {what}. Add --yes to go ahead.")
        print_results(results)
        typer.confirm(f"Delete {what}?", abort=True, err=True)
    if results:
        Store(db).delete([result.shape_id for result in results], keep_schedules=keep_schedules)
    if as_json:
        print_json([asdict(result) for result in results])
    else:
        print(f"Deleted {what}.")
