"""`show`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property

from autofuse.commands.output import print_code, print_json, printable
from autofuse.commands.records import chosen
from autofuse.commands.standalone import standalone_source
from autofuse.dashboard import figures
from autofuse.errors import AutofuseError
from autofuse.store.catalog import Catalog, Result, Selection
from autofuse.store.records import Best, Problem, Trial
from autofuse.store.replay import Replay, replay

_MOST_SHOWN = 20


@dataclass(frozen=True)
class _Shown:
    """A shape with its stored schedule, one of its trials, or None for the default schedule."""

    result: Result
    problem: Problem
    record: Best | Trial | None
    title: str

    @cached_property
    def replayed(self) -> Replay:
        """Only on demand, so that the graph can be shown even where the steps do not replay."""
        return replay(self.problem, self.record)

    def text(self, part: str) -> str:
        writers: dict[str, Callable[[], object]] = {
            "graph": lambda: self.problem.graph,
            "schedule": lambda: self.replayed.schedule,
            "loop_nest": lambda: self.replayed.loop_nest,
            "source": lambda: self.replayed.program.body,
            "standalone": lambda: standalone_source(self.replayed),
        }
        return str(writers[part]())

    def language(self, part: str) -> str:
        if part not in ("source", "standalone"):
            return "python"
        return "cuda" if self.problem.device.is_gpu else "c"

    def data(self, parts: list[str]) -> dict[str, object]:
        texts = {part: self.text(part) for part in parts or ("graph", "schedule", "loop_nest", "source")}
        launches = {} if parts else {"launches": [asdict(launch) for launch in self.replayed.launches]}
        return {"result": asdict(self.result), "record": self.record and asdict(self.record), **launches, **texts}

    def summary(self) -> list[str]:
        result, record = self.result, self.record
        times = {"this": record and record.time_us, "default": result.default_us, "copy": result.copy_us}
        lines = [
            f"{result.workload}({result.shape}) on {result.device}, shape {result.shape_id}",
            " ".join([self.title, *(f"({mark})" for mark in result.marks)]),
        ]
        if known := [f"{name} {figures.microseconds(time)}" for name, time in times.items() if time]:
            lines[-1] += f": {', '.join(known).removeprefix('this ')}"
        if record is not None and record.registers:
            lines.append(f"{record.registers} registers, {figures.size(record.shared_bytes)} of shared memory")
        if record is not None and record.choices:
            lines.append(", ".join(f"{knob}={value}" for knob, value in record.choices.items()))
        if isinstance(record, Trial) and record.time_us is None:
            lines += f"{record.status}: {record.error or ''}".splitlines()
        return lines


def show(
    db: str | None, name: str | None, device: str, trial: int | None, default: bool, parts: list[str], as_json: bool
) -> None:
    catalog = Catalog(db)
    if trial is None:
        most = 1 if "standalone" in parts else _MOST_SHOWN
        shown = _shapes(catalog, Selection([name or ""], device=device), default, most)
    else:
        shown = [_trial(catalog, trial, name)]
    if as_json:
        print_json([each.data(parts) for each in shown])
        return
    for number, (each, part) in enumerate((each, part) for each in shown for part in parts or ["schedule"]):
        language = each.language(part)
        # The summary is a comment, so that the output is still code.
        sign = "#" if language == "python" else "//"
        comments = [f"{sign} {printable(line)}\n" for line in each.summary()] if not parts or len(shown) > 1 else []
        print_code("\n" * bool(number) + "".join(comments) + each.text(part), language)


def _shapes(catalog: Catalog, selection: Selection, default: bool, most: int) -> list[_Shown]:
    results = chosen(catalog, selection)
    if len(results) > most:
        lines = [printable(f"{r.shape_id:>6}  {r.workload}  {r.shape}  {r.device}") for r in results[:_MOST_SHOWN]]
        raise AutofuseError("\n".join([f"{selection.names[0]!r} has {len(results)} shapes. Give one's id:", *lines]))
    records = [None if default else catalog.best(result.shape_id) for result in results]
    return [
        _Shown(result, catalog.problem(result.shape_id), record, "stored schedule" if record else "default schedule")
        for result, record in zip(results, records, strict=True)
    ]


def _trial(catalog: Catalog, trial: int, name: str | None) -> _Shown:
    shape_id, record = catalog.trial(trial)
    result = catalog.result(shape_id)
    if name is not None and result not in chosen(catalog, Selection([name])):
        raise AutofuseError(f"Trial {trial} belongs to shape {shape_id}, not to {name!r}.")
    return _Shown(result, catalog.problem(shape_id), record, f"trial {trial}")
