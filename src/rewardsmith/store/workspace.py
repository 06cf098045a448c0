"""Reads and writes the files of one search, and checks that they come from one run.

DVC replaces them stage by stage, so an interrupted run leaves new rounds beside an old summary. Whatever shows or hands
over a result therefore reads it through `consistent_summary`, which compares their contents.
"""

from collections.abc import Iterable
from pathlib import Path

from rewardsmith.config.model_settings import CapSettings
from rewardsmith.errors import InputError
from rewardsmith.records import plans
from rewardsmith.records.base import Stored, digest
from rewardsmith.records.calls import Spending, Stopped
from rewardsmith.records.candidates import Proposals, Verdicts
from rewardsmith.records.evaluation import Evaluations, Measurements
from rewardsmith.records.plans import ReportPlan, Runtime
from rewardsmith.records.state import EvaluatedCandidate, SearchState, Selection
from rewardsmith.records.summary import Confirmation, Summary, Winner
from rewardsmith.records.training import Trainings
from rewardsmith.store.cache import Store, content_name
from rewardsmith.store.files import DamagedFile, read_json, read_record, write_bytes, write_record
from rewardsmith.store.layout import BLOB, Layout
from rewardsmith.store.previous import has_previous

_KINDS: dict[str, tuple[type[Stored], type[Stored]]] = {  # Each stage's plan and record.
    "generate": (plans.GeneratePlan, Proposals),
    "verify": (plans.VerifyPlan, Verdicts),
    "train": (plans.TrainPlan, Trainings),
    "evaluate": (plans.EvaluatePlan, Evaluations),
    "select": (plans.SelectPlan, Selection),
}


class Workspace(Layout):
    """A search's folder, with a typed reader for each file. Rounds count from 1."""

    @staticmethod
    def finished(folder: Path) -> "Workspace":
        """The finished search in a `run` folder, a DVC project, or that project's `reports/`.

        While the search is being run again, this is the copy of its last finished run.
        """
        options = (Workspace.of_run(folder), Workspace.of_project(folder), Workspace.of_project(folder / ".."))
        for workspace in options[: 3 if folder.name == "reports" else 2]:
            if has_previous(workspace):
                return workspace.previous
            if workspace.summary_file.exists() and workspace.report_plan_file.exists():
                return workspace
        raise InputError(f"{folder} holds no finished search. Give the folder of `run --out`, or a DVC project.")

    def plan(self, stage: str, round: int) -> Stored:
        return read_record(self.plan_file(stage, round), _KINDS[stage][0])

    def record(self, stage: str, round: int) -> Stored:
        return read_record(self.record_file(stage, round), _KINDS[stage][1])

    def write(self, stage: str, round: int, outputs: Stored | tuple[Stored, ...], store: Store) -> None:
        """A stage's record, and beside it any measurements and the blobs that they name."""
        record, *measured = outputs if isinstance(outputs, tuple) else (outputs,)
        self.keep_blobs(self.folder(stage, round), {b for each in (record, *measured) for b in each.blobs()}, store)
        for measurements in measured:
            write_record(self.measurements_file(round), measurements)
        if isinstance(record, Selection):
            record = record.model_copy(update={"previous": digest(self.selection(round - 1))})
        write_record(self.record_file(stage, round), record)

    def caps(self) -> CapSettings:
        return read_record(self.caps_file, plans.CapsPlan).caps

    def proposals(self, round: int) -> Proposals:
        return read_record(self.record_file("generate", round), Proposals)

    def verdicts(self, round: int) -> Verdicts:
        return read_record(self.record_file("verify", round), Verdicts)

    def trainings(self, round: int) -> Trainings:
        return read_record(self.record_file("train", round), Trainings)

    def evaluations(self, round: int) -> Evaluations:
        return read_record(self.record_file("evaluate", round), Evaluations)

    def measurements(self, round: int) -> Measurements:
        return read_record(self.measurements_file(round), Measurements)

    def selection(self, round: int) -> Selection:
        return read_record(self.record_file("select", round), Selection)

    def state(self, rounds: int) -> SearchState:
        """The state once `rounds` rounds are over."""
        state = SearchState()
        for round in range(1, rounds + 1):
            state = state.after(self.selection(round))
        return state

    def spending(self, stage: str, round: int) -> Spending:
        """A stage that used nothing has no file."""
        path = self.spending_file(stage, round)
        return read_record(path, Spending) if path.exists() else Spending()

    def stop_in(self, path: Path) -> Stopped | None:
        """The stop that a stage's record holds in place of its output."""
        return read_record(path, Stopped) if "stopped_by" in read_json(path) else None

    def ends_with(self, round: int) -> bool:
        """Whether no further round may follow."""
        values = read_json(self.record_file("select", round))
        return "stopped_by" in values or values.get("solved") is True

    def last_round(self) -> int:
        """The number of the last round that was started."""
        planned = self.report_plan().settings.search.rounds
        return next((round for round in range(1, planned + 1) if self.ends_with(round)), planned)

    def stop(self) -> Stopped | None:
        """Set if a cap ended the search early."""
        return self.stop_in(self.record_file("select", self.last_round()))

    def finished_rounds(self) -> range:
        """The rounds that ran to their end. They are fewer than planned if the task was solved, or a cap was hit."""
        last = self.last_round()
        return range(1, last if self.stop() else last + 1)

    def report_plan(self) -> ReportPlan:
        return read_record(self.report_plan_file, ReportPlan)

    def stored_plan(self) -> ReportPlan | None:
        """The report plan of the search in this folder, or None if there is none."""
        try:
            return self.report_plan()
        except DamagedFile:
            return None

    def runtime(self) -> Runtime:
        return read_record(self.runtime_file, Runtime)

    def suite_python(self) -> str | None:
        return self.runtime().suite_python if self.runtime_file.exists() else None

    def confirmation(self) -> Confirmation:
        return read_record(self.confirmation_file, Confirmation)

    def summary(self) -> Summary:
        return read_record(self.summary_file, Summary)

    def keep_blobs(self, folder: Path, blobs: Iterable[str | None], store: Store) -> None:
        """Copies blobs out of the cache, so that the search stays whole without it."""
        for blob in filter(None, blobs):
            write_bytes(folder / blob, store.get(blob))

    def restore_blobs(self, store: Store) -> None:
        """Puts this search's blobs back into a cache that lacks them."""
        for path in (*self.root.glob("rounds/*/*/*"), *self.winner_folder.glob("*")):
            if BLOB.fullmatch(path.name):
                cached = store.path(path.name)
                if not cached.exists() or cached.stat().st_size != path.stat().st_size:
                    store.put(path.read_bytes(), path.suffix)


WINNER = "winner"
"""The name of the winner's retrainings in a confirmation."""


class InconsistentSearch(DamagedFile):
    """A search's files come from different runs."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)

    def __str__(self) -> str:
        return "{} does not describe the stored rounds: {}, so another search has begun there. Finish it.".format(
            *self.args
        )


def consistent_round(files: Workspace, round: int) -> Selection:
    """A round's members, if each is the code that was verified and trained, with the episodes that were scored."""
    selection, trainings = files.selection(round), files.trainings(round)
    codes = {each.id: each.verdict.code for each in files.verdicts(round).candidates}
    rollouts = files.measurements(round).rollouts
    for member in selection.members:
        same = codes.get(member.id) == member.code
        if same and member.status == "trained":
            result, scored = trainings.results.get(member.id), rollouts.get(member.id)
            same = bool(result and scored and result.policy == member.policy)
            same = same and member.evaluation.episodes in (None, scored and scored.episodes)
        if not same:
            raise InconsistentSearch(files.record_file("select", round), f"{member.id} is now another reward or policy")
    return selection


def consistent_summary(files: Workspace) -> tuple[Summary, SearchState]:
    """The summary and the final state, if the first was drawn from the second. Raises InconsistentSearch."""
    summary, plan, state = files.summary(), files.report_plan(), SearchState()
    for key, value in plan.settings.decisive().items():
        if summary.settings.get(key, value) != value:
            raise InconsistentSearch(files.summary_file, f"{key} has changed")
    scores: dict[str, float] = {}
    for round in range(1, len(summary.rounds) + 1):
        state = state.after(consistent_round(files, round))
        scores |= {
            id: each.benchmark.score for id, each in files.measurements(round).rollouts.items() if each.benchmark
        }
    stored = {
        id: (m.status, m.fitness, scores.get(id) if m.status == "trained" else None) for id, m in state.members.items()
    }
    told = {row.id: (row.status, row.fitness, row.benchmark_score) for row in summary.candidates}
    if other := sorted(id for id in stored | told if stored.get(id) != told.get(id)):
        raise InconsistentSearch(files.summary_file, f"{other[0]} has other scores")
    if summary.winner:
        for run in files.confirmation().rewards.get(WINNER, ()):
            if run.job.reward != state.members[summary.winner.id].reward:
                raise InconsistentSearch(files.summary_file, "it confirms another reward")
            if run.job.task.fingerprint != plan.task.ref.fingerprint:
                raise InconsistentSearch(files.summary_file, "the task has changed")
    return summary, state


def trained_policy(files: Workspace, round: int, blob: str) -> Path:
    """The file of a policy that was trained during the search. Raises DamagedFile."""
    return _intact(files.folder("train", round) / Path(blob).name, blob)


def winner_policy(files: Workspace, winner: Winner, member: EvaluatedCandidate) -> Path:
    """The file of the policy that was handed over: the first retraining's, unless that broke."""
    retrained = [run.result.policy for run in files.confirmation().rewards.get(WINNER, ())]
    blob = next(iter(retrained), None) or member.policy
    return _intact(files.reports / winner.policy_file, str(blob))


def _intact(path: Path, blob: str) -> Path:
    """A blob is named by its content."""
    if not path.is_file():
        raise DamagedFile(f"{path} is missing. Run the search again to rebuild it.")
    if content_name(path.read_bytes(), Path(blob).suffix) != blob:
        raise DamagedFile(
            f"{path} is damaged: it is not the policy that was scored. Delete it and run the search again."
        )
    return path
