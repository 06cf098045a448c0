"""A climb's trials in Optuna's storage. What comes next follows from the finished ones alone."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from rewardsmith.errors import SetupError
from rewardsmith.records.base import derive_seed
from rewardsmith.studies.sampler import HillClimbSampler
from rewardsmith.studies.spec import ClimbStudy
from rewardsmith.studies.terrain import Labels, Terrain

_DRAWS = 50
_BEST = StudyDirection.MAXIMIZE


class Ledger:
    def __init__(self, study: optuna.Study, spec: ClimbStudy, terrain: Terrain) -> None:
        self._study, self._spec, self._terrain = study, spec, terrain
        self._space: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(list(choice.options)) for name, choice in terrain.choices.items()
        }
        self._climber = HillClimbSampler(terrain.start, identity=terrain.identity, paired=True, seed=spec.sampler_seed)
        # Heartbeats would do this only under `optimize`. The killed trial is proposed again.
        for killed in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(killed.number, state=TrialState.FAIL)

    def finished(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])

    def kept(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        return self._climber.kept(trials, _BEST)

    def propose(self) -> Labels | None:
        """None once every configuration has been tried."""
        trials = self.finished()
        if trials and self._spec.sampler != "hill_climb" and (labels := self._draw(trials)):
            return labels
        return self._climber.propose(trials, self._space, _BEST)

    def begin(self, labels: Labels) -> optuna.Trial:
        if not self._study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            self._study.enqueue_trial(dict(labels))
        return self._study.ask(self._space)

    def end(self, trial: optuna.Trial, value: float | None) -> None:
        """No value means pruned."""
        self._study.tell(trial, value, TrialState.PRUNED if value is None else TrialState.COMPLETE)

    def _draw(self, trials: list[FrozenTrial]) -> Labels | None:
        """Optuna's samplers repeat themselves, so they draw in a scratch study until something is new."""
        seed = derive_seed(self._spec.sampler_seed, len(trials))
        # TPE's ten random trials to begin with would be most of a small climb.
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=4)
        sampler = tpe if self._spec.sampler == "tpe" else optuna.samplers.RandomSampler(seed)
        scratch = optuna.create_study(direction=_BEST, sampler=sampler)
        for trial in trials:
            # A pruned trial's last report is one task's score, which TPE would take for its value.
            value = trial.user_attrs["value"]
            scratch.add_trial(optuna.create_trial(params=trial.params, distributions=self._space, value=value))
        seen = {None, *(self._terrain.identity(trial.params) for trial in trials)}
        for _ in range(_DRAWS):
            draw = scratch.ask(self._space)
            scratch.tell(draw, state=TrialState.FAIL)
            if self._terrain.identity(draw.params) not in seen:
                return draw.params
        return None


@contextmanager
def open_ledger(name: str, spec: ClimbStudy, terrain: Terrain, out: Path) -> Iterator[Ledger]:
    """Raises SetupError, without the URL's password, if the database fails."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = None
    try:
        storage = _open(spec.storage, out / "optuna.db")
        study = optuna.create_study(storage=storage, study_name=name, direction=_BEST, load_if_exists=True)
        yield Ledger(study, spec, terrain)
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        raise _fault(error, spec.storage, out / "optuna.db") from None
    finally:
        optuna.logging.set_verbosity(verbosity)
        if storage:
            storage.remove_session()
            storage.engine.dispose()


def _open(url: str | None, file: Path) -> optuna.storages.RDBStorage:
    try:
        if url is None and not file.exists():
            # A kill between its tables would leave a database that Optuna refuses.
            scratch = file.with_name(f".{uuid.uuid4().hex}.tmp")
            optuna.storages.RDBStorage(_sqlite(scratch)).engine.dispose()
            scratch.replace(file)
        return optuna.storages.RDBStorage(url or _sqlite(file))
    except (ImportError, RuntimeError, ValueError) as error:
        raise _fault(error.__cause__ or error, url, file) from None


def _sqlite(file: Path) -> str:
    return URL.create("sqlite", database=os.fspath(file.resolve())).render_as_string()


def _fault(error: BaseException, url: str | None, file: Path) -> SetupError:
    cause = re.sub(r"(?<=://)\S*@", "", str(error)).partition("\n")[0][:300].rstrip(".")
    if url:
        return SetupError(f"Optuna's database failed: {cause}. Check the `storage` URL and its driver.")
    return SetupError(f"{file} failed: {cause}. Delete it: the climb is rebuilt from its finished searches.")
