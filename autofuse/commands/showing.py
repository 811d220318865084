"""`show`."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache

from autofuse.commands.output import print_code, print_json, printable
from autofuse.commands.records import chosen
from autofuse.commands.standalone import standalone_source
from autofuse.dashboard import figures
from autofuse.errors import AutofuseError
from autofuse.store.catalog import Catalog, Result, Selection
from autofuse.store.records import Best, Trial
from autofuse.store.replay import replay

_MOST_LISTED = 20


def show(
    db: str | None, name: str | None, device: str, trial: int | None, default: bool, parts: list[str], as_json: bool
) -> None:
    catalog = Catalog(db)
    record: Best | Trial | None
    if trial is None:
        result = _only(catalog, Selection([name or ""], device=device))
        record = None if default else catalog.best(result.shape_id)
    else:
        shape_id, record = catalog.trial(trial)
        result = catalog.result(shape_id)
        if name is not None and result not in chosen(catalog, Selection([name])):
            raise AutofuseError(f"Trial {trial} belongs to shape {shape_id}, not to {name!r}.")
    problem = catalog.problem(result.shape_id)
    replayed = cache(lambda: replay(problem, record))  # the graph can be shown even where the steps do not replay
    language = "cuda" if problem.device.is_gpu else "c"
    writers: dict[str, tuple[Callable[[], str], str]] = {
        "graph": (lambda: str(problem.graph), "python"),
        "schedule": (lambda: str(replayed().schedule), "python"),
        "loop_nest": (lambda: replayed().loop_nest, "python"),
        "source": (lambda: replayed().program.body, language),
        "standalone": (lambda: standalone_source(replayed()), language),
    }
    if as_json:
        texts = {part: writers[part][0]() for part in parts or ("graph", "schedule", "loop_nest", "source")}
        launches = {} if parts else {"launches": [asdict(launch) for launch in replayed().launches]}
        print_json({"result": asdict(result), "record": record and asdict(record)} | launches | texts)
        return
    if not parts:
        print(*_summary(result, record, trial), "", sep="\n")
    for number, part in enumerate(parts or ["schedule"]):
        write, lexer = writers[part]
        print_code("\n" * bool(number) + write(), lexer)


def _only(catalog: Catalog, selection: Selection) -> Result:
    results = chosen(catalog, selection)
    if len(results) > 1:
        lines = [printable(f"{r.shape_id:>6}  {r.workload}  {r.shape}  {r.device}") for r in results[:_MOST_LISTED]]
        raise AutofuseError("\n".join([f"{selection.names[0]!r} has {len(results)} shapes. Give one's id:", *lines]))
    return results[0]


def _summary(result: Result, record: Best | Trial | None, trial: int | None) -> list[str]:
    """As comments, so that the whole output is still Python."""
    title = "default schedule" if record is None else "stored schedule" if trial is None else f"trial {trial}"
    time = figures.microseconds(result.default_us if record is None else record.time_us)
    lines = [
        f"{result.workload}({result.shape}) on {result.device}, shape {result.shape_id}",
        f"{title}: {time}{' (stale)' if result.stale else ''}; default {figures.microseconds(result.default_us)}, "
        f"copy {figures.microseconds(result.copy_us)}",
    ]
    if record is not None and record.registers:
        lines.append(f"{record.registers} registers, {figures.size(record.shared_bytes)} of shared memory")
    if record is not None and record.choices:
        lines.append(", ".join(f"{knob}={value}" for knob, value in record.choices.items()))
    if isinstance(record, Trial) and record.time_us is None:
        lines += f"{record.status}: {record.error or ''}".splitlines()
    return [f"# {printable(line)}" for line in lines]
