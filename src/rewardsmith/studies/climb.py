"""`rewardsmith climb`: hill-climbs over design choices with Optuna, then tests the result on held-out tasks."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

import pandas as pd

from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.store.files import write_unless_edited
from rewardsmith.studies.analysis import mean_score, paired_difference
from rewardsmith.studies.arms import (
    Arm,
    SearchSpec,
    cost_per_seed,
    lock_study_folder,
    restore_search_inputs,
    search_grid,
)
from rewardsmith.studies.climb_report import (
    PRESET_FILE,
    ClimbHistory,
    climb_report,
    held_out_arms,
    net_changes,
    preset_text,
)
from rewardsmith.studies.power import Sizing, assumed_deviation, detectable_difference, seeds_needed
from rewardsmith.studies.report import publish
from rewardsmith.studies.results import (
    ClimbResult,
    Retest,
    StudyCost,
    StudyPlan,
    StudyRows,
    Trial,
    add_comparable_scores,
    count_failures,
    plain,
    task_scales,
    to_frame,
)
from rewardsmith.studies.retest import FALSE_GAINS, detectable_gain, retest_level, retest_p, retest_seeds, retest_size
from rewardsmith.studies.runner import StudyTracker, parallel_searches, run_searches
from rewardsmith.studies.sampler import KEEP_BELOW
from rewardsmith.studies.search_space import Labels, SearchSpace
from rewardsmith.studies.spec import MAX_SEEDS, ClimbStudy, load_study
from rewardsmith.studies.trial_log import Decision, TrialLog, open_trial_log
from rewardsmith.tasks.loading.pinning import pin_task_sources

log = logging.getLogger(__name__)

_NOT_IN_TRIALS = ("trials", "held_out", "rivals", "shares", "effect", "deviation")
"""The keys of a study that decide no trial, once its seeds are settled."""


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
    out = Path(out)
    restore_search_inputs(out)
    spec, plan, space = prepare_climb(study, settings)
    log.info("%s", plan.describe())
    # Whatever changes a trial's value or successor starts a new Optuna study. More trials continue this one.
    key = digest(
        [search.folder.as_posix() for search in search_grid([space.start_arm], spec)],
        # These names change with the contents of any file that an option names, such as a reward to start from.
        [SearchSpec(arm, spec.tasks[0], 0).folder.as_posix() for arm in space.neighbours()],
        [choice.options for choice in space.choices.values()],
        {name: value for name, value in spec.decisive().items() if name not in _NOT_IN_TRIALS},
        FALSE_GAINS,
    )
    with lock_study_folder(out, "climb"), open_trial_log(f"climb-{key[:12]}", spec, space, out) as trial_log:
        # MLflow's parameters cannot change, so another held-out test gets a run of its own.
        tracker = StudyTracker("climb", digest(key, spec.confirmation, spec.rivals, spec.shares), out, track)
        history = _Climber(spec, space, trial_log, tracker, out).run()
        write_unless_edited(out / PRESET_FILE, preset_text(spec, history))
        result = publish(ClimbResult, climb_report(spec, history), spec, plan, history.arms, history.seen, out)
        held_out = result.held_out_figures()
        trial_log.annotate({"findings": " ".join(result.findings), "kept": f"trial {result.best}", **held_out})
        tracker.finish(result, held_out)
    return result


@pin_task_sources()
def climb_cost(study: Path | str | None = None, settings: Mapping[str, Any] | None = None) -> StudyPlan:
    """What `climb` can detect, and what it costs if every trial costs as much as the start. Runs nothing.

    The cost allows for no pruning, and for as many re-tests as luck alone causes on average.
    """
    return prepare_climb(study, settings)[1]


def prepare_climb(
    file: Path | str | None, settings: Mapping[str, Any] | None
) -> tuple[ClimbStudy, StudyPlan, SearchSpace]:
    """The study with its seeds settled, its plan, and its space. Raises InputError."""
    study = load_study(ClimbStudy, file, settings)
    space, unseen_tasks = SearchSpace(study), study.confirmation.tasks
    trial_cost = cost_per_seed([space.start_arm], study.tasks)
    # The start stands in for the best, which is not known yet.
    held_out_cost = cost_per_seed(held_out_arms(study, space, space.start if study.trials > 1 else None), unseen_tasks)
    deviation = assumed_deviation(study, unseen_tasks)

    def with_held_out_seeds(sized: ClimbStudy) -> ClimbStudy:
        if sized.effect is None or sized.held_out.seeds or deviation is None:
            return sized
        needed = seeds_needed(sized.effect, detectable_difference, len(unseen_tasks), deviation)
        fresh = islice(count(max(sized.seeds) + 1), needed or MAX_SEEDS)
        return sized.model_copy(update={"held_out": sized.held_out.model_copy(update={"seeds": tuple(fresh)})})

    def cost(sized: ClimbStudy) -> StudyCost:
        leaders = math.ceil(KEEP_BELOW * (sized.trials - 1))
        retests = [retest_size(sized, attempt + 1) for attempt in range(leaders)]
        seeds = sized.trials * len(sized.seeds) + sum(retests) + max(retests, default=0)
        return trial_cost * seeds + held_out_cost * len(with_held_out_seeds(sized).confirmation.seeds)

    sizing = Sizing[ClimbStudy](detectable_gain, cost)
    sized = sizing.with_seeds(study)
    plan, sized = sizing.plan(sized), with_held_out_seeds(sized)
    pairs = len(sized.confirmation.seeds) * len(unseen_tasks)
    held_out = {"held_out_effect": deviation and plain(detectable_difference(pairs, deviation))}
    return sized, plan.model_copy(update=held_out), space


@dataclass
class _Climber:
    """Runs a climb's trials. Those already in the trial log are read back from their searches' folders."""

    spec: ClimbStudy
    space: SearchSpace
    trial_log: TrialLog
    tracker: StudyTracker
    out: Path
    seen: StudyRows = field(default_factory=StudyRows)
    arms: list[Arm] = field(default_factory=list)
    scores: list[pd.DataFrame] = field(default_factory=list)
    """Of each trial, on the climb's own seeds."""
    retests: dict[int, pd.DataFrame] = field(default_factory=dict)
    """By a trial's number, the scores of both sides of its re-test."""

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
        stored = self.trial_log.finished()
        for number in range(self.spec.trials):
            if number < len(stored):
                trial = self._record(number, stored[number].params, Decision.of(stored[number]))
            elif (labels := self.trial_log.propose()) is not None:
                trial = self._try(number, labels)
            else:
                break
            trials.append(trial)
            line = f"Trial {number}, {trial.change}: {trial.value:.3g}, {trial.outcome}"
            log.info("%s", line)
            flags = {"kept": float(trial.outcome == "kept"), "pruned": float(trial.outcome == "pruned")}
            searches = pd.concat([self.scores[number], self.retests.get(number)])
            self.tracker.log_arm(self.arms[number], searches, trial.figures() | flags | {"score": trial.value}, [line])
        best = max(trial.number for trial in trials if trial.outcome in ("start", "kept"))
        labels = self.trial_log.finished()[best].params
        return ClimbHistory(
            trials=trials,
            best=best,
            arms=self.arms,
            seen=self.seen,
            scores=pd.concat([*self.scores, *self.retests.values()]).drop_duplicates(["arm", "folder"]),
            held_out=self._confirm(labels if best else None),
            changes=net_changes(self.space.start_arm, self.arms[best], self.space.changes(labels)),
            notes=self.space.notes,
        )

    def _try(self, number: int, labels: Labels) -> Trial:
        running = self.trial_log.begin(labels)
        if change := self.space.describe_change(running.params, self.space.start):
            log.info("Trial %d: trying %s", number, change)
        decision = self.trial_log.decide(running, self._values)
        trial = self._record(number, running.params, decision)
        self.trial_log.end(running, decision, {"name": f"trial {number}", "change": trial.change, **trial.figures()})
        return trial

    def _values(self, number: int, labels: Labels, seeds: Sequence[int]) -> Iterator[float]:
        """Yields the searches' pooled scores in order, so that pruning does not depend on how many run at once."""
        name = f"trial {number}" if seeds == self.spec.seeds else f"trial {number}, re-test"
        searches, width = self._searches(self.space.named(labels, name), seeds), parallel_searches(self.spec)
        for first in range(0, len(searches), width):
            yield from self._scored(searches[first : first + width], StudyRows())["pooled"].tolist()

    def _record(self, number: int, labels: Labels, decision: Decision) -> Trial:
        """Reads the searches of a trial that has been decided, and adds them to the climb's tables."""
        self.arms.append(arm := self.space.named(labels, f"trial {number}"))
        self.scores.append(scores := self._scored(self._searches(arm, self.spec.seeds)[: decision.searches], self.seen))
        _, low, high = mean_score(scores, "pooled", self.scales)
        change, retest = self.space.start_arm.name, None
        if decision.incumbent is not None:
            incumbent = self.trial_log.finished()[decision.incumbent].params
            change = self.space.describe_change(labels, incumbent)
            if decision.retest_attempt:
                retest = self._retest({number: labels, decision.incumbent: incumbent}, decision)
        return Trial(
            number=number,
            choices=self.space.values(labels),
            value=round(decision.value, 10),
            **({} if decision.outcome == "pruned" else {"low": plain(low), "high": plain(high)}),
            outcome=decision.outcome,
            incumbent=decision.incumbent,
            change=change,
            searches=len(scores),
            failed_searches=count_failures(scores),
            retest=retest,
        )

    def _retest(self, sides: Mapping[int, Labels], decision: Decision) -> Retest:
        """Reads a finished re-test. `sides` holds the trial and then its incumbent, by number."""
        trial, incumbent = sides
        seeds = retest_seeds(self.spec, incumbent, decision.retest_attempt)
        arms = (self.space.named(labels, f"trial {number}, re-test") for number, labels in sides.items())
        ours, theirs = (self._scored(self._searches(arm, seeds)[: decision.retest_pairs], StudyRows()) for arm in arms)
        self.retests[trial] = pd.concat([ours, theirs])
        gain, low, high = map(plain, paired_difference(ours, theirs, self.scales))
        p = plain(retest_p((ours["pooled"] - theirs["pooled"]).tolist()))
        return Retest(pairs=len(ours), gain=gain, low=low, high=high, p=p, level=retest_level(decision.retest_attempt))

    def _confirm(self, best: Labels | None) -> pd.DataFrame:
        """Runs the held-out searches, and returns their scores."""
        arms = held_out_arms(self.spec, self.space, best)
        scores = add_comparable_scores(to_frame(self._observe(search_grid(arms, self.spec.confirmation), StudyRows())))
        self.tracker.log_arms(arms, scores)
        return scores

    def _searches(self, arm: Arm, seeds: Sequence[int]) -> list[SearchSpec]:
        return search_grid([arm], self.spec.model_copy(update={"seeds": seeds}))

    def _scored(self, searches: list[SearchSpec], seen: StudyRows) -> pd.DataFrame:
        return add_comparable_scores(to_frame(self._observe(searches, seen)), self.scales)

    def _observe(self, searches: list[SearchSpec], seen: StudyRows) -> list[dict[str, Any]]:
        """Runs or resumes the searches, adds them to `seen`, and returns their rows."""
        for search, summary in run_searches(searches, self.out, self.spec):
            seen.add(search.arm.name, summary, search.folder)
        return seen.searches[-len(searches) :]
