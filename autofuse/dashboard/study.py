"""The trials of a shape as an Optuna study, for optuna-dashboard and Optuna's own plots."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import TrialState, create_trial
from sqlalchemy.exc import SQLAlchemyError

from autofuse.errors import AutofuseError
from autofuse.store.catalog import Result
from autofuse.store.records import Status, Trial


def study_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def export_study(result: Result, trials: Mapping[int, Trial], path: Path) -> None:
    """Write a study into the SQLite file at `path`, in place of an earlier export of the same shape."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    name = f"{result.workload} {result.shape} on {result.device} (shape {result.shape_id})"
    storage = optuna.storages.InMemoryStorage()
    study = optuna.create_study(storage=storage, study_name=name, direction="minimize")
    seen: dict[str, dict[int | str | bool, None]] = defaultdict(dict)
    for trial in trials.values():
        for knob, value in trial.choices.items():
            seen[knob][value] = None
    distributions = {knob: CategoricalDistribution(list(values)) for knob, values in seen.items()}
    study.add_trials(
        create_trial(
            state=_state(trial.status),
            value=trial.time_us,
            params=trial.choices,
            distributions={knob: distributions[knob] for knob in trial.choices},
            user_attrs={"trial": key, "status": trial.status.value, "phase": trial.phase, "error": trial.error},
        )
        for key, trial in trials.items()
    )
    try:
        if name in optuna.get_all_study_names(study_url(path)):
            optuna.delete_study(study_name=name, storage=study_url(path))
        optuna.copy_study(from_study_name=name, from_storage=storage, to_storage=study_url(path))
    except SQLAlchemyError as error:
        reason = getattr(error, "orig", error)
        raise AutofuseError(f"Cannot write a study to {path}: {reason}. Choose another file.") from None


def _state(status: Status) -> TrialState:
    if status == Status.OK:
        return TrialState.COMPLETE
    return TrialState.PRUNED if status.is_skipped else TrialState.FAIL
