"""A running search's state, from its files and its progress events, and the self-refreshing page that shows it.

The report takes the page's place when the search ends.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import ceil
from time import strftime

from rewardsmith.progress import BatchEnded, Event, ScoringUpdate, TrainingsDropped, TrainingStatus, TrainingUpdate
from rewardsmith.records.base import Stored, digest
from rewardsmith.records.calls import Spending
from rewardsmith.records.candidates import Candidate
from rewardsmith.records.plans import ReportPlan
from rewardsmith.records.state import SearchState, ranked
from rewardsmith.report import decisions, listings, wording
from rewardsmith.report.page import render
from rewardsmith.report.views import CandidateView, candidate_rows, candidate_views
from rewardsmith.store.cache import Store
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace

_STAGE_NAMES = {
    "generate": "writing rewards",
    "verify": "checking rewards",
    "train": "training policies",
    "evaluate": "scoring policies",
    "select": "selecting rewards",
}


@dataclass(frozen=True)
class LiveView:
    """A running search at one moment."""

    plan: ReportPlan
    stage: str
    round: int
    """0 once the rounds are over."""
    candidates: Mapping[str, CandidateView]
    """The candidates of the finished rounds, by id."""
    best: str | None
    proposals: tuple[Candidate, ...] = ()
    """This round's candidates, once they are verified."""
    untrained: Mapping[str, str] = field(default_factory=dict)
    """Those of them that are `refused` or `screened`."""
    trainings: Mapping[str, TrainingStatus] = field(default_factory=dict)
    scoring: ScoringUpdate | None = None
    env_steps: int = 0
    model_calls: int = 0
    tokens: int = 0
    seconds: float = 0.0
    seconds_left: float | None = None
    halted: str = ""
    """The error or interruption that stopped the search, if any."""

    @property
    def doing(self) -> str:
        """Such as `round 2 of 3: training policies`."""
        if self.stage not in _STAGE_NAMES:
            return "retraining and checking the winner"
        return f"round {self.round} of {self.plan.settings.search.rounds}: {_STAGE_NAMES[self.stage]}"

    @property
    def sentence(self) -> str:
        """The same, to follow "The search is"."""
        return " in ".join(reversed(self.doing.split(": ")))

    @property
    def ahead_in_training(self) -> str | None:
        """The candidate of this round whose latest training score is the highest. None if several share that."""
        scores = {
            proposal.id: each.result.task_curve[-1]
            for proposal in self.proposals
            if (each := self.trainings.get(proposal.id)) and each.result.task_curve and each.state != "stopped"
        }
        best = [id for id, score in scores.items() if score == max(scores.values())]
        return best[0] if len(best) == 1 else None

    def after(self, event: Event) -> "LiveView":
        """The view once the event has happened. A training's steps never fall, not even while it waits to resume."""
        trainings = dict(self.trainings)
        match event:
            case TrainingUpdate(statuses):
                for label, status in statuses.items():
                    known = trainings.get(label, status).result
                    behind = status.result.env_steps < known.env_steps
                    trainings[label] = replace(status, result=known) if behind else status
            case TrainingsDropped(labels):
                for label in labels & trainings.keys():
                    if trainings[label].state == "paused":
                        trainings[label] = replace(trainings[label], state="stopped")
            case ScoringUpdate():
                return replace(self, scoring=event)
            case BatchEnded():
                return replace(self, scoring=None)
        return replace(self, trainings=trainings)


class LiveViewReader:
    """Builds the view at the start of each stage. It reads each finished round once.

    Call `at` in the order of the stages. It never reads a later stage's files, which an older search may have left.
    """

    def __init__(self, files: Workspace) -> None:
        self._files, self._state = files, SearchState()
        self._candidates: dict[str, CandidateView] = {}
        self._spending: dict[tuple[str, int], Spending] = {}

    def at(self, stage: str, round: int) -> LiveView:
        files, earlier = self._files, STAGES[: STAGES.index(stage)] if round else ()
        for finished in range(self._state.round + 1, round or len(files.finished_rounds()) + 1):
            self._read_round(finished)
        self._spending |= {(name, round): files.spending(name, round) for name in earlier}
        calls = {key: call for each in self._spending.values() for key, call in each.calls.items()}.values()
        now = LiveView(
            files.report_plan(),
            stage,
            round,
            dict(self._candidates),
            self._state.best,
            model_calls=sum(not call.lost for call in calls),
            tokens=sum(call.prompt_tokens + call.reply_tokens for call in calls),
        )
        if "verify" not in earlier:
            return now
        unfit = [each for each in files.verdicts(round).candidates if each.screened or not each.verdict.ok]
        untrained, trainings = {each.id: "screened" if each.verdict.ok else "refused" for each in unfit}, {}
        if "train" in earlier:
            record = files.trainings(round)
            untrained |= dict.fromkeys(record.skipped, "screened")
            trainings = {id: TrainingStatus.of_result(record.jobs[id], each) for id, each in record.results.items()}
        return replace(now, proposals=files.proposals(round).candidates, untrained=untrained, trainings=trainings)

    def _read_round(self, round: int) -> None:
        files, selection = self._files, self._files.selection(round)
        self._state = state = self._state.after(selection)
        self._candidates |= candidate_views(files, candidate_rows(files, round, state), state)
        self._spending |= {(name, round): files.spending(name, round) for name in STAGES}
        for id, fitness in selection.rerated.items():
            row = self._candidates[id].row.model_copy(update={"fitness": fitness.value})
            self._candidates[id] = replace(self._candidates[id], member=state.members[id], row=row)


REFRESH_S = 3
_MOST_ROWS = 24


def live_page(now: LiveView) -> str:
    """The HTML that shows what is training, which candidate leads, and what has been spent."""
    fittest = [member.id for member in ranked(view.member for view in now.candidates.values())]
    leader = [now.best] if now.best else []
    order = list(dict.fromkeys([*leader, *fittest, *now.candidates]))
    return render(
        "rewardsmith.report",
        "live.html",
        now=now,
        settings=now.plan.settings,
        leader=now.candidates.get(now.best or ""),
        candidates=[now.candidates[id] for id in order[:_MOST_ROWS]],
        trainings=sorted(now.trainings.items(), key=lambda item: item[1].state != "training")[:_MOST_ROWS],
        # A person who judges the search should learn nothing of the benchmark score.
        measure=None if now.plan.settings.judge.is_person else now.plan.task.measure,
        listings=listings,
        wording=wording,
        decisions=decisions,
        duration=duration,
        clock=strftime("%H:%M:%S"),
        refresh_s=REFRESH_S,
    )


class _Elapsed(Stored):
    """It lies in the cache. A search's own records hold no times, so that equal searches give equal bytes."""

    seconds: float


def timing_key(files: Workspace) -> str:
    return digest(str(files.root.resolve()), files.report_plan().settings.decisive())


def save_elapsed(files: Workspace, seconds: float) -> None:
    Store.default().put_record("elapsed", timing_key(files), _Elapsed(seconds=seconds))


def elapsed(files: Workspace) -> float | None:
    """The seconds that a finished search ran, over all its stages and restarts. None if it did not run here."""
    record = Store.default().get_record("elapsed", timing_key(files), _Elapsed)
    return record.seconds if record else None


def elapsed_sentence(files: Workspace) -> str:
    seconds = elapsed(files)
    return "" if seconds is None else f"The search took {duration(seconds)}, not counting start-up and the report."


def duration(seconds: float) -> str:
    """A time in the units that suit it.

    >>> [duration(seconds) for seconds in (3.2, 100, 7500)]
    ['4 s', '2 min', '2 h 5 min']
    """
    if seconds < 90:
        return f"{ceil(seconds)} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
