"""What each page reads from the database."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from typing import Any

from flask import Blueprint, abort, current_app, render_template, request, url_for

from autofuse.dashboard import analysis, charts, listings
from autofuse.store.catalog import ORDERS, Catalog, Result, Run, Selection
from autofuse.store.errors import StoreError
from autofuse.store.records import Best, Problem, Trial
from autofuse.store.replay import Replay, all_choices, replay

_PAGE_ROWS = 100
_MOST_SHAPES = 500
_MOST_TRIALS = 3000
_MOST_RUNNING = 8
_LEADERS = 8

pages = Blueprint("pages", __name__)


def _catalog() -> Catalog:
    catalog: Catalog = current_app.config["CATALOG"]
    return catalog


def _argument(name: str) -> str:
    return request.args.get(name, "")[:200]


@pages.app_template_global()
def overview_url(**changes: Any) -> str:
    """The overview as it is filtered and sorted now, apart from `changes`."""
    kept: dict[str, Any] = {name: _argument(name) for name in ("q", "device", "only", "sort", "reverse")}
    return url_for("pages.overview", **{name: value for name, value in (kept | changes).items() if value})


@pages.app_template_global()
def command(*words: object) -> str:
    """A command line for this database. A server's URL is left to AUTOFUSE_DB, since it may hold a password."""
    path = _catalog().location.path
    return shlex.join(["autofuse", *map(str, words), *(["--db", str(path)] if path else [])])


@pages.get("/")
def overview() -> str:
    catalog, only = _catalog(), _argument("only")
    selection = Selection(
        search=_argument("q"), device=_argument("device"), stale=only == "stale", missed=only == "missed"
    )
    totals = catalog.totals(selection)
    if not totals.shapes and selection == Selection():
        return render_template("empty.html")
    order = _argument("sort") if _argument("sort") in ORDERS else "headroom"
    reverse = bool(_argument("reverse"))
    last_page = max(1, -(-totals.shapes // _PAGE_ROWS))
    page = min(max(request.args.get("page", 1, type=int), 1), last_page)
    return render_template(
        "overview.html",
        results=catalog.results(selection, order, reverse=reverse, limit=_PAGE_ROWS, offset=(page - 1) * _PAGE_ROWS),
        totals=totals,
        running=catalog.running(_MOST_RUNNING),
        devices=catalog.devices(),
        order=order,
        reverse=reverse,
        descending=ORDERS[order][1] != reverse,
        page=page,
        last_page=last_page,
    )


@pages.get("/workloads/<int:workload_id>")
def workload(workload_id: int) -> str:
    selection = Selection(workload_id=workload_id)
    results = _catalog().results(selection, "size", limit=_MOST_SHAPES)
    if not results:
        abort(404, f"There is no workload {workload_id}.")
    return render_template(
        "workload.html",
        names=list(dict.fromkeys(result.workload for result in results)),
        results=results,
        totals=_catalog().totals(selection),
        chart=charts.bandwidth(results, lambda shape_id: url_for("pages.schedule", shape_id=shape_id)),
        nodes=listings.graph_rows(_catalog().problem(results[0].shape_id).graph),
    )


def _state(result: Result, runs: list[Run]) -> str:
    """Changes whenever the search page would."""
    return f"{result.trials} {result.tuned_at} {len(runs)} {sum(run.is_running for run in runs)}"


@pages.get("/shapes/<int:shape_id>/state")
def state(shape_id: int) -> dict[str, str]:
    return {"state": _state(_catalog().result(shape_id), _catalog().searches(shape_id))}


@pages.get("/shapes/<int:shape_id>/search")
def search(shape_id: int) -> str:
    catalog = _catalog()
    result, runs = catalog.result(shape_id), catalog.searches(shape_id)
    trials, best = catalog.trials(shape_id, _MOST_TRIALS), catalog.best(shape_id)
    leaders = [(key, trial) for key, trial in analysis.fastest(trials)[:_LEADERS] if trial.time_us]
    winning = (best and all_choices(catalog.problem(shape_id), best)) or (leaders[0][1].choices if leaders else {})
    schedule_url = url_for("pages.schedule", shape_id=shape_id)
    return render_template(
        "search.html",
        schedule_url=schedule_url,
        result=result,
        runs=runs,
        state=_state(result, runs),
        shown=sum(not trial.status.is_skipped for trial in trials.values()),
        candidates=len(trials),
        chart=charts.progress(trials, result, lambda key: f"{schedule_url}?trial={key}"),
        knobs=analysis.knobs(trials.values()),
        winning=winning,
        failures=analysis.failures(trials),
        leaders=[(key, trial, analysis.changes(trial.choices, winning)) for key, trial in leaders],
    )


@dataclass(frozen=True)
class _Side:
    """A schedule on the page: "best", "default", or a trial's id."""

    key: str
    title: str
    record: Best | Trial | None
    time_us: float | None
    replay: Replay | None
    error: str | None

    def listings(self) -> dict[str, tuple[str, str]]:
        """Code and its language, by heading."""
        if self.replay is None:
            return {}
        return {
            "Steps": (str(self.replay.schedule), "python"),
            "Loop nest": (self.replay.loop_nest, "python"),
            "Source": (self.replay.program.body, "cuda" if self.replay.problem.device.is_gpu else "c"),
        }


def _side(result: Result, problem: Problem, key: str) -> _Side:
    record: Best | Trial | None = None
    if key.isascii() and key.isdigit():
        shape_id, record = _catalog().trial(int(key))
        if shape_id != result.shape_id:
            abort(404, f"Trial {key} belongs to another shape.")
        title = f"Trial {key}"
    elif key != "default" and (record := _catalog().best(result.shape_id)):
        key, title = "best", "Stored schedule"
    else:
        key, title = "default", "Default schedule"
    time_us = result.default_us if record is None else record.time_us
    try:
        return _Side(key, title, record, time_us, replay(problem, record), None)
    except StoreError as error:
        return _Side(key, title, record, time_us, None, str(error))


@pages.get("/shapes/<int:shape_id>/schedule")
def schedule(shape_id: int) -> str:
    catalog = _catalog()
    result, problem = catalog.result(shape_id), catalog.problem(shape_id)
    side = _side(result, problem, _argument("trial"))
    other = _side(result, problem, _argument("against")) if _argument("against") else None
    ours, theirs = side.listings(), other.listings() if other else {}
    reference = other or _side(result, problem, "default")
    return render_template(
        "schedule.html",
        result=result,
        side=side,
        other=other,
        reference=reference,
        trials=[
            (key, trial)
            for key, trial in analysis.fastest(catalog.trials(shape_id, _MOST_TRIALS))
            if not trial.status.is_skipped or str(key) in (side.key, reference.key)
        ],
        code={} if theirs else {title: listings.highlighted(*listing) for title, listing in ours.items()},
        diffs={title: listings.side_by_side(ours[title][0], *theirs[title]) for title in ours if theirs},
    )


@pages.get("/models")
def models() -> str:
    return render_template("models.html", models=_catalog().models())


@pages.get("/models/<int:model_id>")
def model(model_id: int) -> str:
    found, fusions = _catalog().model(model_id)
    return render_template(
        "model.html",
        model=found,
        fusions=fusions,
        default_us=sum(calls * (result.default_us or result.time_us or 0) for result, calls in fusions),
        floor_us=sum(calls * (result.copy_us or result.time_us or 0) for result, calls in fusions),
    )
