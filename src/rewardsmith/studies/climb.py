"""Hill-climbs over design choices at a fixed budget, and confirms the result where it never looked."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
from optuna.trial import FrozenTrial, TrialState

from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.store.own import write_own
from rewardsmith.studies import paired
from rewardsmith.studies.climb_report import Ascent, climb_report
from rewardsmith.studies.distances import random_distances
from rewardsmith.studies.held_out import held_out_arms
from rewardsmith.studies.lanes import at_once, finish_all
from rewardsmith.studies.ledger import Ledger, open_ledger
from rewardsmith.studies.load import load_study
from rewardsmith.studies.preset_file import PRESET_FILE, preset_text
from rewardsmith.studies.publish import publish
from rewardsmith.studies.results import ClimbResult, StudyCost, Trial
from rewardsmith.studies.searches import Search, cost, grid, held
from rewardsmith.studies.spec import ClimbStudy
from rewardsmith.studies.tables import Observations, failures, frame, scored, yardstick
from rewardsmith.studies.terrain import Labels, Terrain
from rewardsmith.studies.tracker import Tracker
from rewardsmith.tasks.loading.steady import steady

log = logging.getLogger(__name__)


@steady()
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
    terrain = Terrain(spec)
    log.info("This study costs about %s, less what is pruned or cached.", _cost(spec, terrain))
    # Whatever changes a trial's value or successor starts a new Optuna study. More trials continue this one.
    key = digest(
        [search.folder.as_posix() for search in grid([terrain.origin], spec)],
        [choice.options for choice in terrain.choices.values()],
        {
            name: value
            for name, value in spec.decisive().items()
            if name not in ("trials", "held_out", "rivals", "shares")
        },
    )
    with held(out, "climb"), open_ledger(f"climb-{key[:12]}", spec, terrain, out) as ledger:
        climber = _Climber(spec, terrain, ledger, Tracker("climb", key, out, track), out)
        ascent = climber.ascend()
        write_own(out / PRESET_FILE, ascent.preset)
        random = random_distances(spec.tasks)
        result = publish(ClimbResult, climb_report(spec, ascent), spec, ascent.arms, ascent.seen, random, out)
        climber.tracker.finish(result)
    return result


@steady()
def climb_cost(study: Path | str | None = None, settings: Mapping[str, Any] | None = None) -> StudyCost:
    """What `climb` costs if every trial costs as much as the start, and nothing is pruned. Runs nothing."""
    spec = load_study(ClimbStudy, study, settings)
    return _cost(spec, Terrain(spec))


def _cost(spec: ClimbStudy, terrain: Terrain) -> StudyCost:
    # The start stands in for the best, which is not known yet.
    arms = held_out_arms(spec, terrain, terrain.start if spec.trials > 1 else None)
    held_out = (cost(grid([arm], spec.confirmation)) for arm in arms)
    return sum(held_out, cost(grid([terrain.origin], spec), spec.trials))


@dataclass
class _Climber:
    spec: ClimbStudy
    terrain: Terrain
    ledger: Ledger
    tracker: Tracker
    out: Path
    seen: Observations = field(default_factory=Observations)

    def __post_init__(self) -> None:
        # The start sets each task's scale and floor, so that a trial's value never changes afterwards.
        start = frame(self._observe(grid([self.terrain.origin], self.spec), Observations()))
        for task, rows in start.groupby("task"):
            if rows["measure"].iloc[0] == "score" and rows["score"].isna().all():
                raise InputError(
                    f"{self.spec.start} failed on every seed of {task}, so there is no score to climb from. "
                    f"{self.out / rows['folder'].iloc[0]}/summary.json gives the causes. Choose another `start`."
                )
        self.yardstick = yardstick(start)

    def ascend(self) -> Ascent:
        trials: list[Trial] = []
        arms, scores = [], []
        for number in range(self.spec.trials):
            if number == len(self.ledger.finished()):
                if (proposed := self.ledger.propose()) is None:
                    break
                self._try(proposed, number)
            history = self.ledger.finished()[: number + 1]
            arms.append(self.terrain.named(history[-1].params, f"trial {number}"))
            searches = grid(arms[-1:], self.spec)[: len(history[-1].intermediate_values)]
            scores.append(scored(frame(self._observe(searches, self.seen)), self.yardstick))
            trials.append(trial := self._record(history, scores[-1]))
            log.info("Trial %d, %s: %.3g, %s", number, trial.change, trial.value, trial.outcome)
            figures = {
                "value": trial.value,
                "kept": trial.outcome == "kept",
                "pruned": trial.outcome == "pruned",
            }
            self.tracker.arm(arms[-1], scores[-1], {name: float(value) for name, value in figures.items()})
        best = max(trial.number for trial in trials if trial.outcome in ("start", "kept"))
        labels = self.ledger.finished()[best].params
        return Ascent(
            trials=trials,
            best=best,
            arms=arms,
            seen=self.seen,
            scores=pd.concat(scores, ignore_index=True),
            held_out=self._confirm(labels if best else None),
            preset=preset_text(self.terrain.origin, arms[best], self.terrain.changes(labels), self.spec),
            notes=self.terrain.notes,
        )

    def _try(self, labels: Labels, number: int) -> None:
        path = self.ledger.kept(self.ledger.finished())
        trial, values = self.ledger.begin(labels), {}
        searches = grid([self.terrain.named(trial.params, f"trial {number}")], self.spec)
        if path:
            log.info("Trial %d: trying %s", number, self.terrain.change(trial.params, path[-1].params))
        for pair, value in enumerate(self._values(searches)):
            values[pair] = value
            trial.report(value, pair)
            # Until every task has been met, a loss may be one task's quirk.
            may_stop = self.spec.prune and path and len(self.spec.tasks) <= len(values) < len(searches)
            if may_stop and any(
                test(values, path[-1].intermediate_values) for test in (paired.clearly_loses, paired.lags)
            ):
                gap = fmean(paired.differences(values, path[-1].intermediate_values))
                trial.set_user_attr("value", path[-1].values[0] + gap)
                return self.ledger.end(trial, None)
        trial.set_user_attr("value", fmean(values.values()))
        return self.ledger.end(trial, fmean(values.values()))

    def _values(self, searches: list[Search]) -> Iterator[float]:
        """One by one, so that a trial is pruned at the same place however many searches run at once."""
        width = at_once(self.spec)
        for first in range(0, len(searches), width):
            rows = self._observe(searches[first : first + width], Observations())
            yield from scored(frame(rows), self.yardstick)["pooled"].tolist()

    def _record(self, history: list[FrozenTrial], scores: pd.DataFrame) -> Trial:
        trial, numbers = history[-1], [earlier.number for earlier in history]
        incumbent = next(reversed(self.ledger.kept(history[:-1])), None)
        lost = "pruned" if trial.state == TrialState.PRUNED else "rejected"
        is_kept = self.ledger.kept(history)[-1].number == trial.number
        return Trial(
            number=len(history) - 1,
            choices=self.terrain.values(trial.params),
            value=round(trial.user_attrs["value"], 10),
            outcome="start" if incumbent is None else "kept" if is_kept else lost,
            incumbent=numbers.index(incumbent.number) if incumbent else None,
            change=self.terrain.change(trial.params, incumbent.params) if incumbent else self.terrain.origin.name,
            searches=len(scores),
            failed_searches=failures(scores),
        )

    def _confirm(self, best: Labels | None) -> pd.DataFrame:
        arms = held_out_arms(self.spec, self.terrain, best)
        scores = scored(frame(self._observe(grid(arms, self.spec.confirmation), Observations())))
        for arm in arms:
            self.tracker.arm(arm, scores[scores["arm"] == arm.name])
        return scores

    def _observe(self, searches: list[Search], seen: Observations) -> list[dict[str, Any]]:
        for search, summary in finish_all(searches, self.out, at_once(self.spec)):
            seen.add(search.arm.name, summary, search.folder)
        return seen.searches[-len(searches) :]
