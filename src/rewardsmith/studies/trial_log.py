"""A climb's trials in Optuna's storage: what to try next, and whether to prune, re-test or keep it.

It runs no search itself, and asks a function for each configuration's scores.
"""

import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from rewardsmith.errors import SetupError
from rewardsmith.records.base import derive_seed
from rewardsmith.statistics import gain_p
from rewardsmith.studies.results import Outcome
from rewardsmith.studies.retest import is_hopeless, retest_level, retest_p, retest_seeds
from rewardsmith.studies.sampler import KEEP_BELOW, HillClimbSampler
from rewardsmith.studies.search_space import Labels, SearchSpace
from rewardsmith.studies.spec import ClimbStudy

_DRAWS = 50
_MAXIMIZE = StudyDirection.MAXIMIZE

Scores = Callable[[int, Labels, Sequence[int]], Iterator[float]]
"""Takes a trial's number, its configuration and seeds. Yields a score for each seed and task, with tasks fastest."""


@dataclass(frozen=True)
class Decision:
    """How a trial ended. Optuna holds these as the trial's attributes."""

    outcome: Outcome
    value: float
    searches: int
    """On the climb's own seeds."""
    incumbent: int | None = None
    retest_attempt: int = 0
    """Which re-test against that incumbent it had, counted from 1. It is 0 if it had none."""
    retest_pairs: int = 0

    @staticmethod
    def of(trial: FrozenTrial) -> "Decision":
        return Decision(**{name: trial.user_attrs[name] for name in Decision.__dataclass_fields__})


class TrialLog:
    """The next proposal depends only on the finished trials. They are numbered from 0, without any that was killed."""

    def __init__(self, study: optuna.Study, spec: ClimbStudy, space: SearchSpace) -> None:
        self._study, self._spec, self._search_space = study, spec, space
        self._space: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(list(choice.options)) for name, choice in space.choices.items()
        }
        self._climber = HillClimbSampler(
            space.start,
            identity=space.identity,
            paired=True,
            confirmed=lambda trial: Decision.of(trial).outcome == "kept",
            seed=spec.sampler_seed,
        )
        # Heartbeats would do this only under `optimize`. The killed trial is proposed again.
        for killed in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(killed.number, state=TrialState.FAIL)

    def finished(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])

    def propose(self) -> Labels | None:
        """The next configuration to try, or None once all have been tried."""
        trials, space = self.finished(), self._search_space
        if len(trials) == 1 and space.identity(space.first) != space.identity(space.start):
            return space.first
        if trials and self._spec.sampler != "hill_climb" and (labels := self._draw(trials)):
            return labels
        return self._climber.propose(trials, self._space, _MAXIMIZE)

    def begin(self, labels: Labels) -> optuna.Trial:
        if not self._study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            self._study.enqueue_trial(dict(labels))
        return self._study.ask(self._space)

    def decide(self, trial: optuna.Trial, scores: Scores) -> Decision:
        """Scores the trial on the climb's seeds and, if it leads there, re-tests it against the incumbent."""
        trials, spec = self.finished(), self._spec
        own = _reported(trial, scores(len(trials), trial.params, spec.seeds))
        if not trials:
            values = list(own)
            return Decision("start", fmean(values), len(values))
        earlier = [Decision.of(each) for each in trials]
        best = max(number for number, each in enumerate(earlier) if each.outcome in ("start", "kept"))
        incumbent = trials[best].intermediate_values
        gains = self._gains(own, (incumbent[pair] for pair in sorted(incumbent)), spec.seeds)
        value = earlier[best].value + fmean(gains)
        if len(gains) < len(incumbent):
            return Decision("pruned", value, len(gains), best)
        if gain_p(gains) >= KEEP_BELOW:
            return Decision("rejected", value, len(gains), best)

        attempt = 1 + sum(each.outcome == "unconfirmed" for each in earlier[best:])
        seeds = retest_seeds(spec, best, attempt)
        again = self._gains(scores(len(trials), trial.params, seeds), scores(best, trials[best].params, seeds), seeds)
        passes = len(again) == len(seeds) * len(spec.tasks) and retest_p(again) < retest_level(attempt)
        return Decision("kept" if passes else "unconfirmed", value, len(gains), best, attempt, len(again))

    def end(self, trial: optuna.Trial, decision: Decision, shown: Mapping[str, Any]) -> None:
        """Records the decision. `shown` holds further attributes, for whoever browses the database."""
        for name, value in {**shown, **asdict(decision)}.items():
            trial.set_user_attr(name, value)
        if decision.outcome == "pruned":
            # Optuna takes a pruned trial's last report for its value, and one search's score would mislead.
            trial.report(decision.value, decision.searches)
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, decision.value)

    def annotate(self, shown: Mapping[str, Any]) -> None:
        """Sets attributes of the whole study, for whoever browses the database."""
        for name, value in shown.items():
            self._study.set_user_attr(name, value)

    def _gains(self, challenger: Iterable[float], incumbent: Iterable[float], seeds: Sequence[int]) -> list[float]:
        """The challenger's lead on each pair of task and seed, until it is pruned as unlikely to win."""
        tasks, gains = len(self._spec.tasks), []
        for ours, theirs in zip(challenger, incumbent, strict=True):
            gains.append(ours - theirs)
            # Until every task has been met, a loss may be one task's quirk.
            if self._spec.prune and len(gains) >= tasks and is_hopeless(gains, tasks * len(seeds)):
                break
        return gains

    def _draw(self, trials: list[FrozenTrial]) -> Labels | None:
        """Optuna's samplers repeat themselves, so they draw in a scratch study until something is new."""
        seed = derive_seed(self._spec.sampler_seed, len(trials))
        # TPE's ten random trials to begin with would be most of a small climb.
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=4)
        sampler = tpe if self._spec.sampler == "tpe" else optuna.samplers.RandomSampler(seed)
        scratch = optuna.create_study(direction=_MAXIMIZE, sampler=sampler)
        for trial in trials:
            scratch.add_trial(optuna.create_trial(params=trial.params, distributions=self._space, value=trial.value))
        seen = {None, *(self._search_space.identity(trial.params) for trial in trials)}
        for _ in range(_DRAWS):
            draw = scratch.ask(self._space)
            scratch.tell(draw, state=TrialState.FAIL)
            if self._search_space.identity(draw.params) not in seen:
                return draw.params
        return None


def _reported(trial: optuna.Trial, scores: Iterable[float]) -> Iterator[float]:
    for pair, score in enumerate(scores):
        trial.report(score, pair)
        yield score


@contextmanager
def open_trial_log(name: str, spec: ClimbStudy, space: SearchSpace, out: Path) -> Iterator[TrialLog]:
    """Opens or creates the Optuna study. Raises SetupError, without the URL's password, if the database fails."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = None
    try:
        storage = _open(spec.storage, out / "optuna.db")
        study = optuna.create_study(storage=storage, study_name=name, direction=_MAXIMIZE, load_if_exists=True)
        yield TrialLog(study, spec, space)
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        raise _storage_error(error, spec.storage, out / "optuna.db") from None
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
        raise _storage_error(error.__cause__ or error, url, file) from None


def _sqlite(file: Path) -> str:
    return URL.create("sqlite", database=os.fspath(file.resolve())).render_as_string()


def _storage_error(error: BaseException, url: str | None, file: Path) -> SetupError:
    cause = re.sub(r"(?<=://)\S*@", "", str(error)).partition("\n")[0][:300].rstrip(".")
    if url:
        return SetupError(f"Optuna's database failed: {cause}. Check the `storage` URL and its driver.")
    return SetupError(f"{file} failed: {cause}. Delete it: the climb is rebuilt from its finished searches.")
