"""`rewardsmith climb`: hill-climbs over design choices with Optuna, then tests the result on held-out tasks."""

import logging
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from rewardsmith.errors import InputError, SetupError
from rewardsmith.records.base import derive_seed, digest
from rewardsmith.store.files import write_unless_edited
from rewardsmith.studies.analysis import random_distances
from rewardsmith.studies.arms import SearchSpec, estimate_cost, lock_study_folder, restore_search_inputs, search_grid
from rewardsmith.studies.climb_report import (
    PRESET_FILE,
    ClimbHistory,
    climb_report,
    held_out_arms,
    net_changes,
    preset_text,
)
from rewardsmith.studies.report import publish
from rewardsmith.studies.results import (
    ClimbResult,
    StudyCost,
    StudyRows,
    Trial,
    add_comparable_scores,
    count_failures,
    task_scales,
    to_frame,
)
from rewardsmith.studies.runner import StudyTracker, parallel_searches, run_searches
from rewardsmith.studies.sampler import HillClimbSampler, clearly_loses, is_behind_halfway, paired_gains
from rewardsmith.studies.search_space import Labels, SearchSpace
from rewardsmith.studies.spec import ClimbStudy, load_study
from rewardsmith.tasks.loading.pinning import pin_task_sources

log = logging.getLogger(__name__)

_DRAWS = 50
_MAXIMIZE = StudyDirection.MAXIMIZE


@pin_task_sources()
def climb(
    out: Path | str,
    study: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    track: bool = True,
) -> ClimbResult:
    """Runs or resumes a climb, and writes its summary, preset, tables and page to `out`.

    `study` is a study file. `settings` holds what `-S` would: study keys such as `trials`, and settings for
    every search.
    """
    spec, out = load_study(ClimbStudy, study, settings), Path(out)
    restore_search_inputs(out)
    space = SearchSpace(spec)
    log.info("This study costs about %s, less what is pruned or cached.", _cost(spec, space))
    # Whatever changes a trial's value or successor starts a new Optuna study. More trials continue this one.
    key = digest(
        [search.folder.as_posix() for search in search_grid([space.start_arm], spec)],
        [choice.options for choice in space.choices.values()],
        {
            name: value
            for name, value in spec.decisive().items()
            if name not in ("trials", "held_out", "rivals", "shares")
        },
    )
    with lock_study_folder(out, "climb"), open_trial_log(f"climb-{key[:12]}", spec, space, out) as trial_log:
        climber = _Climber(spec, space, trial_log, StudyTracker("climb", key, out, track), out)
        history = climber.run()
        write_unless_edited(out / PRESET_FILE, preset_text(spec, history))
        random = random_distances(spec.tasks, space.start_arm.settings)
        result = publish(ClimbResult, climb_report(spec, history), spec, history.arms, history.seen, random, out)
        climber.tracker.finish(result)
    return result


@pin_task_sources()
def climb_cost(study: Path | str | None = None, settings: Mapping[str, Any] | None = None) -> StudyCost:
    """What `climb` costs if every trial costs as much as the start, and nothing is pruned. Runs nothing."""
    spec = load_study(ClimbStudy, study, settings)
    return _cost(spec, SearchSpace(spec))


def _cost(spec: ClimbStudy, space: SearchSpace) -> StudyCost:
    # The start stands in for the best, which is not known yet.
    arms = held_out_arms(spec, space, space.start if spec.trials > 1 else None)
    held_out = (estimate_cost(search_grid([arm], spec.confirmation)) for arm in arms)
    return sum(held_out, estimate_cost(search_grid([space.start_arm], spec), spec.trials))


class TrialLog:
    """A climb's trials in Optuna's storage. The next proposal depends only on the finished ones."""

    def __init__(self, study: optuna.Study, spec: ClimbStudy, space: SearchSpace) -> None:
        self._study, self._spec, self._search_space = study, spec, space
        self._space: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(list(choice.options)) for name, choice in space.choices.items()
        }
        self._climber = HillClimbSampler(space.start, identity=space.identity, paired=True, seed=spec.sampler_seed)
        # Heartbeats would do this only under `optimize`. The killed trial is proposed again.
        for killed in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(killed.number, state=TrialState.FAIL)

    def finished(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])

    def kept(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        """The start and each trial that beat the one kept before it. The last is the incumbent."""
        return self._climber.kept(trials, _MAXIMIZE)

    def propose(self) -> Labels | None:
        """The next configuration to try, or None once all have been tried."""
        trials = self.finished()
        if trials and self._spec.sampler != "hill_climb" and (labels := self._draw(trials)):
            return labels
        return self._climber.propose(trials, self._space, _MAXIMIZE)

    def begin(self, labels: Labels) -> optuna.Trial:
        if not self._study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            self._study.enqueue_trial(dict(labels))
        return self._study.ask(self._space)

    def end(self, trial: optuna.Trial, value: float | None) -> None:
        """Records the trial's value. None marks it as pruned."""
        self._study.tell(trial, value, TrialState.PRUNED if value is None else TrialState.COMPLETE)

    def _draw(self, trials: list[FrozenTrial]) -> Labels | None:
        """Optuna's samplers repeat themselves, so they draw in a scratch study until something is new."""
        seed = derive_seed(self._spec.sampler_seed, len(trials))
        # TPE's ten random trials to begin with would be most of a small climb.
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=4)
        sampler = tpe if self._spec.sampler == "tpe" else optuna.samplers.RandomSampler(seed)
        scratch = optuna.create_study(direction=_MAXIMIZE, sampler=sampler)
        for trial in trials:
            # A pruned trial's last report is one task's score, which TPE would take for its value.
            value = trial.user_attrs["value"]
            scratch.add_trial(optuna.create_trial(params=trial.params, distributions=self._space, value=value))
        seen = {None, *(self._search_space.identity(trial.params) for trial in trials)}
        for _ in range(_DRAWS):
            draw = scratch.ask(self._space)
            scratch.tell(draw, state=TrialState.FAIL)
            if self._search_space.identity(draw.params) not in seen:
                return draw.params
        return None


@dataclass
class _Climber:
    """Runs a climb's trials. Those already in the trial log are read back from their searches' folders."""

    spec: ClimbStudy
    space: SearchSpace
    trial_log: TrialLog
    tracker: StudyTracker
    out: Path
    seen: StudyRows = field(default_factory=StudyRows)

    def __post_init__(self) -> None:
        # The start sets each task's scale and floor, so that a trial's value never changes afterwards.
        start = to_frame(self._observe(search_grid([self.space.start_arm], self.spec), StudyRows()))
        for task, rows in start.groupby("task"):
            if rows["measure"].iloc[0] == "score" and rows["score"].isna().all():
                raise InputError(
                    f"{self.spec.start} failed on every seed of {task}, so there is no score to climb from. "
                    f"{self.out / rows['folder'].iloc[0]}/summary.json gives the causes. Choose another `start`."
                )
        self.scales = task_scales(start)

    def run(self) -> ClimbHistory:
        trials: list[Trial] = []
        arms, scores = [], []
        for number in range(self.spec.trials):
            if number == len(self.trial_log.finished()):
                if (proposed := self.trial_log.propose()) is None:
                    break
                self._try(proposed, number)
            history = self.trial_log.finished()[: number + 1]
            arms.append(self.space.named(history[-1].params, f"trial {number}"))
            searches = search_grid(arms[-1:], self.spec)[: len(history[-1].intermediate_values)]
            scores.append(add_comparable_scores(to_frame(self._observe(searches, self.seen)), self.scales))
            trials.append(trial := self._record(history, scores[-1]))
            log.info("Trial %d, %s: %.3g, %s", number, trial.change, trial.value, trial.outcome)
            figures = {
                "value": trial.value,
                "kept": trial.outcome == "kept",
                "pruned": trial.outcome == "pruned",
            }
            self.tracker.log_arm(arms[-1], scores[-1], {name: float(value) for name, value in figures.items()})
        best = max(trial.number for trial in trials if trial.outcome in ("start", "kept"))
        labels = self.trial_log.finished()[best].params
        return ClimbHistory(
            trials=trials,
            best=best,
            arms=arms,
            seen=self.seen,
            scores=pd.concat(scores, ignore_index=True),
            held_out=self._confirm(labels if best else None),
            changes=net_changes(self.space.start_arm, arms[best], self.space.changes(labels)),
            notes=self.space.notes,
        )

    def _try(self, labels: Labels, number: int) -> None:
        """Runs one trial's searches, and prunes it as soon as it is unlikely to beat the incumbent."""
        path = self.trial_log.kept(self.trial_log.finished())
        trial, values = self.trial_log.begin(labels), {}
        searches = search_grid([self.space.named(trial.params, f"trial {number}")], self.spec)
        if path:
            log.info("Trial %d: trying %s", number, self.space.describe_change(trial.params, path[-1].params))
        for pair, value in enumerate(self._values(searches)):
            values[pair] = value
            trial.report(value, pair)
            # Until every task has been met, a loss may be one task's quirk.
            may_stop = self.spec.prune and path and len(self.spec.tasks) <= len(values) < len(searches)
            if may_stop and any(
                test(values, path[-1].intermediate_values) for test in (clearly_loses, is_behind_halfway)
            ):
                gap = fmean(paired_gains(values, path[-1].intermediate_values))
                trial.set_user_attr("value", path[-1].values[0] + gap)
                return self.trial_log.end(trial, None)
        trial.set_user_attr("value", fmean(values.values()))
        return self.trial_log.end(trial, fmean(values.values()))

    def _values(self, searches: list[SearchSpec]) -> Iterator[float]:
        """Yields the searches' pooled scores in order, so that pruning does not depend on how many run at once."""
        width = parallel_searches(self.spec)
        for first in range(0, len(searches), width):
            rows = self._observe(searches[first : first + width], StudyRows())
            yield from add_comparable_scores(to_frame(rows), self.scales)["pooled"].tolist()

    def _record(self, history: list[FrozenTrial], scores: pd.DataFrame) -> Trial:
        trial, numbers = history[-1], [earlier.number for earlier in history]
        incumbent = next(reversed(self.trial_log.kept(history[:-1])), None)
        lost = "pruned" if trial.state == TrialState.PRUNED else "rejected"
        is_kept = self.trial_log.kept(history)[-1].number == trial.number
        return Trial(
            number=len(history) - 1,
            choices=self.space.values(trial.params),
            value=round(trial.user_attrs["value"], 10),
            outcome="start" if incumbent is None else "kept" if is_kept else lost,
            incumbent=numbers.index(incumbent.number) if incumbent else None,
            change=self.space.describe_change(trial.params, incumbent.params)
            if incumbent
            else self.space.start_arm.name,
            searches=len(scores),
            failed_searches=count_failures(scores),
        )

    def _confirm(self, best: Labels | None) -> pd.DataFrame:
        """Runs the held-out searches, and returns their scores."""
        arms = held_out_arms(self.spec, self.space, best)
        scores = add_comparable_scores(to_frame(self._observe(search_grid(arms, self.spec.confirmation), StudyRows())))
        for arm in arms:
            self.tracker.log_arm(arm, scores[scores["arm"] == arm.name])
        return scores

    def _observe(self, searches: list[SearchSpec], seen: StudyRows) -> list[dict[str, Any]]:
        """Runs or resumes the searches, adds them to `seen`, and returns their rows."""
        for search, summary in run_searches(searches, self.out, parallel_searches(self.spec)):
            seen.add(search.arm.name, summary, search.folder)
        return seen.searches[-len(searches) :]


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
