"""`export` and `import`."""

import shlex
import sys
from pathlib import Path

from autofuse.commands.output import counted, note, print_json, printable
from autofuse.commands.records import chosen
from autofuse.errors import AutofuseError
from autofuse.store import exchange
from autofuse.store.catalog import Catalog, Selection
from autofuse.store.errors import MissingRecordError, StoreError
from autofuse.store.records import Best, Problem
from autofuse.store.replay import replay
from autofuse.store.store import Store

_SQLITE_HEADER = b"SQLite format 3\0"


def export_schedules(db: str | None, selection: Selection, output: Path | None) -> None:
    catalog = Catalog(db)
    chosen(catalog, selection)
    records = catalog.schedules(selection)
    if not records:  # a mistyped --db must not replace a good export with an empty one
        raise MissingRecordError(f"{catalog.location} has no schedule to export. Run: autofuse tune workload.py")
    text = exchange.dumps(records.values())
    if output is None:
        sys.stdout.write(text)
        return
    try:
        _write(output, text)
    except OSError as error:
        raise AutofuseError(f"Cannot write {output}: {error.strerror}.") from None
    note(f"Wrote {counted(len(records), 'schedule')} to {output}.")


def _write(path: Path, text: str) -> None:
    """An earlier export stays whole until the new one is."""
    if not path.is_file():
        path.write_text(text)
        return
    with path.open("rb") as existing:
        if existing.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER:
            raise AutofuseError(f"{path} is a database, and --output would overwrite it. Name a JSON file.")
    draft = Path(f"{path.resolve()}.partial")
    draft.write_text(text)
    draft.replace(path.resolve())


def export_studies(db: str | None, selection: Selection, path: Path) -> None:
    from autofuse.dashboard.study import export_study, study_url

    catalog = Catalog(db)
    searched = [result for result in chosen(catalog, selection) if result.trials]
    if not searched:
        raise MissingRecordError(f"{catalog.location} has no trials of these shapes. Run: autofuse tune workload.py")
    for result in searched:
        export_study(result, catalog.trials(result.shape_id), path)
    note(f"Wrote a study for each of {counted(len(searched), 'shape')}. To see them:")
    note(f"optuna-dashboard {shlex.quote(study_url(path))}")


def _read(file: Path) -> list[tuple[Problem, Best]]:
    try:
        records = exchange.loads(sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes(), str(file))
    except OSError as error:
        raise AutofuseError(f"Cannot read {file}: {error.strerror}.") from None
    for problem, best in records:  # steps that cannot run must not displace a schedule that can
        try:
            replay(problem, best)
        except StoreError as error:
            where = printable(f"{problem.name}({problem.label}) in {file}")
            raise StoreError(f"{where}: {error} Nothing was imported; take it out of the file.") from None
    return records


def import_schedules(db: str | None, files: list[Path], as_json: bool) -> None:
    records = [record for file in files for record in _read(file)]
    store = Store(db)
    stored = store.offer_all(records)
    kept = len(records) - stored
    if as_json:
        print_json({"imported": stored, "kept": kept})
    else:
        print(f"Imported {counted(stored, 'schedule')} into {store.location}; kept {kept:,} that were no slower.")
