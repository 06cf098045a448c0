"""What each MLflow run of a search should hold, worked out from the search's files. It does not import MLflow."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rewardsmith.config.settings import OPTIONS
from rewardsmith.records.arrays import Array
from rewardsmith.records.base import digest
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Candidate
from rewardsmith.records.distances import DistanceTable
from rewardsmith.records.requirements import requirement_metrics, requirement_results
from rewardsmith.records.summary import RANDOMISATION_FILE, Retraining, Summary
from rewardsmith.records.training import REFERENCE, TrainResult
from rewardsmith.report import audit_wording, decisions, wording
from rewardsmith.report.epic_plots import read_distances
from rewardsmith.report.live import LiveView, elapsed, elapsed_sentence
from rewardsmith.report.views import CandidateView, SearchView
from rewardsmith.rewards.source import is_code
from rewardsmith.store.cache import Store
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import WINNER, Workspace, trained_policy, winner_policy
from rewardsmith.tracking.runs import Point, as_params, escaped, safe_names

RunStatus = Literal["FINISHED", "FAILED", "RUNNING", "SCHEDULED", "KILLED"]

NEAREST = 5
"""How many of the nearest rewards a candidate's description lists."""
_CANDIDATE_COLUMNS = ("id", "round", "status", "cause", "fitness", "benchmark_score", "epic", "env_steps", "code")
_LIVE_STATUS: dict[str, RunStatus] = {
    "waiting": "SCHEDULED",
    "paused": "SCHEDULED",
    "training": "RUNNING",
    "refused": "FAILED",
    "failed": "FAILED",
    "halted": "KILLED",
}
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class RunContents:
    name: str
    params: dict[str, str]
    tags: dict[str, str]
    metrics: dict[str, float] = field(default_factory=dict)
    curves: list[Point] = field(default_factory=list)
    description: str = ""
    """Markdown, in which `{run}` and `{search}` stand for the addresses of this run's and the search's pages."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """Artifacts by file name. Empty ones are left out."""
    tables: Mapping[str, tuple[list[str], Iterable[list[Any]]]] = field(default_factory=dict)
    """Artifacts that MLflow shows as tables: columns and rows, by file name. The rows are read once."""
    policy: Path | None = None
    calls: tuple[ModelCall, ...] = ()
    status: RunStatus = "FINISHED"
    """MLflow's own. The tag `status` says more."""
    is_final: bool = True
    """False while its round or search goes on. Artifacts and traces wait until it is final."""


def content_key(workspace: Workspace, summary: Summary) -> str:
    """Equal for equal searches, wherever they lie."""
    rounds = range(1, len(summary.rounds) + 1)
    files = [workspace.record_file(stage, round) for round in rounds for stage in STAGES]
    files.append(workspace.winner_folder / RANDOMISATION_FILE)
    return digest(summary, digest_files(file for file in files if file.exists()))


def digest_files(files: Iterable[Path]) -> str:
    return digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])


def candidate_key(proposal: Candidate) -> str:
    """Tells a candidate's run from the other runs of its search."""
    return digest("candidate", proposal)


def live_search(now: LiveView) -> RunContents:
    settings = now.plan.settings
    state = f"The search halted while {now.sentence}. {now.halted}" if now.halted else f"The search is {now.sentence}."
    return RunContents(
        name=_title(settings.method, now.plan.task.ref.name, settings.seed),
        params=as_params(settings.decisive()),
        tags={"kind": "search", "status": "halted" if now.halted else now.doing},
        description=escaped(state),
        status="KILLED" if now.halted else "RUNNING",
        is_final=False,
    )


def live_candidate(proposal: Candidate, now: LiveView) -> RunContents:
    """A candidate of the round that is under way."""
    training = now.trainings.get(proposal.id)
    state = training.state if training else now.untrained.get(proposal.id, "waiting")
    if now.halted and state in ("training", "waiting", "paused"):
        state = "halted"
    begun = _begun_candidate(proposal, training.result if training else TrainResult(), state)
    return replace(begun, status=_LIVE_STATUS.get(state, "FINISHED"), is_final=False)


def candidate(workspace: Workspace, view: CandidateView) -> RunContents:
    """A candidate whose round is over. `finished_search` adds its distances, and why it won or lost."""
    row, member, result, reply = view.row, view.member, view.training, view.proposal.reply
    begun = _begun_candidate(view.proposal, result, view.status)
    tags = {"won": "false", "cause": row.cause, "line": row.line, "message": row.message}
    links = {"Reward": "{run}/artifacts/reward.py" if member.code else ""}
    links |= {"Policy": "{run}/artifacts" if result.policy else "", "Report": "{search}/artifacts/index.html"}
    steps = f"It trained for {result.env_steps:,} steps, where its curves end." if result.env_steps else ""
    if result.extra_steps:
        steps += (
            f" The metric env_steps also counts {result.extra_steps:,} steps that went to testing it during training, "
            "and to any further seeds."
        )
    figures = _measured(row.model_dump(include={"fitness", "benchmark_score", "epic", "env_steps"}))
    problem = f"{row.status.capitalize()}: {row.message}" if row.message else ""
    return replace(
        begun,
        tags=begun.tags | {name: str(value) for name, value in tags.items() if value},
        metrics=figures | requirement_metrics(view.requirements) | _weights(result),
        description=_paragraphs(escaped(problem), _links(links), *map(escaped, (steps, *view.findings))),
        texts={
            "reward.py": member.code,
            "combined_reward.py": member.learned_code,
            "feedback.txt": member.evaluation.feedback,
            "reply.txt": reply if reply.strip() != member.code.strip() else "",
        },
        policy=trained_policy(workspace, row.round, result.policy) if result.policy else None,
        calls=view.calls,
        status="FAILED" if row.status in ("refused", "failed") else "FINISHED",
    )


def finished_search(workspace: Workspace, search: SearchView) -> tuple[RunContents, Iterator[tuple[str, RunContents]]]:
    """The search's own run, and the runs beneath it with their keys, made one at a time."""
    table = read_distances(workspace)

    def children() -> Iterator[tuple[str, RunContents]]:
        yield from _judged_candidates(workspace, search, table)
        yield from _further_seeds(workspace, search)
        yield from _retrainings(workspace, search)

    return _search(workspace, search, table), children()


def _search(workspace: Workspace, search: SearchView, table: DistanceTable) -> RunContents:
    summary, winner, view = search.summary, search.summary.winner, search.winner
    params, metrics, texts = dict(summary.settings), summary.headline(), {}
    links = {"Report": "{run}/artifacts/index.html", "Candidates": "{run}/artifacts/candidates.json"}
    if view:
        params["round"] = view.row.round
        metrics |= _measured(view.row.model_dump(include={"fitness", "benchmark_score", "epic"}))
        texts["reward.py"] = view.member.reward  # The file in winner/ may have been edited.
        links |= {"Winning reward": "{run}/artifacts/reward.py", "Policy": "{run}/artifacts"}
    delivered = next((run.result for run in search.confirmation.rewards.get(WINNER, ())), TrainResult())
    params |= _options(delivered)
    metrics |= _weights(delivered)

    calls = [call for calls in search.round_calls.values() for call in calls]
    if physics := search.physics:
        texts[RANDOMISATION_FILE] = (workspace.winner_folder / RANDOMISATION_FILE).read_text(encoding="utf-8")
        calls += physics.calls
        transfers = {"plain": physics.plain, "randomised": physics.randomised}
        metrics |= {f"held_out_{name}": each.held_out.mean for name, each in transfers.items() if each}

    rows = (dict(each.row) | {"status": each.status, "code": each.member.code} for each in search.candidates.values())
    tables: dict[str, tuple[list[str], Iterable[list[Any]]]] = {
        "candidates.json": (list(_CANDIDATE_COLUMNS), ([row[name] for name in _CANDIDATE_COLUMNS] for row in rows))
    }
    if names := _compared(search, table):
        listed = (
            [name, *np.where(np.isnan(row), np.array(None), row).tolist()] for name, row in _distance_rows(table, names)
        )
        tables["epic.json"] = (["reward", *names], listed)
        links["EPIC distances"] = "{run}/artifacts/epic.json"

    leaders = {
        each.round: search.candidates[each.best].row for each in summary.rounds if each.best in search.candidates
    }
    curves = [point for point in _curves(delivered) if point[0] == "train/task_score"]
    for round, row in leaders.items():
        if row.benchmark_score is not None:
            curves.append(("best_benchmark_score", row.benchmark_score, round))
    metrics |= _measured({"elapsed_s": elapsed(workspace)})
    return RunContents(
        name=_title(summary.method, summary.task, summary.seed) + (f": {winner.id} won" if winner else ""),
        params=as_params(params),
        tags={
            "kind": "search",
            "status": "finished" if winner else "no winner",
            "proposer": summary.proposer,
            "winner": winner.id if winner else "none",
        },
        metrics=metrics,
        curves=curves,
        description=_search_description(workspace, search, links),
        texts=texts,
        tables=tables,
        policy=winner_policy(workspace, winner, view.member) if winner and view else None,
        # A request that recurs in later rounds was made once.
        calls=tuple({digest(call.request): call for call in calls}.values()),
        status="FINISHED" if winner else "FAILED",
    )


def _search_description(workspace: Workspace, search: SearchView, links: Mapping[str, str]) -> str:
    summary = search.summary
    outcome, confirmed = wording.outcome(summary, search.audit), summary.winner and summary.winner.confirmed
    audited = audit_wording.audited(search.audit, search.task.can_terminate)
    limits = [
        f"{each.name} is {wording.with_unit(result.value, each)} ({wording.limit(each)}), "
        f"and within its limit in {wording.percent(result.met)} of the episodes."
        for each in search.task.requirements
        if confirmed and (result := confirmed.requirements[each.name])
    ]
    return _paragraphs(
        f"**{escaped(outcome.headline)}** {escaped(outcome.detail)}",
        _links(links),
        escaped(f"{audited.headline} {audited.detail}".strip()) if summary.winner else "",
        "\n".join(f"- {escaped(line)}" for line in limits),
        escaped(f"{wording.rounds_run(summary)} {elapsed_sentence(workspace)}".strip()),
        _metric_meanings(search),
        *(escaped(note) for note in summary.notes if not note.startswith("Audit: ")),  # That one is given above.
    )


def _metric_meanings(search: SearchView) -> str:
    score = f"The score is {wording.score_meaning(search.task)}: benchmark_score is that of one policy, "
    score += "confirmed_mean that of the winner's retrainings, and train/task_score that during training."
    fitness = f"Fitness is {wording.fitness_meaning(search.summary.settings['evaluate.fitness'], search.task)}."
    meanings = [score, fitness] if search.task.measure else [fitness]
    if search.summary.settings.get("train.max_steps"):
        meanings.append(wording.SOLVED)
    return escaped(" ".join(meanings))


def _judged_candidates(
    workspace: Workspace, search: SearchView, table: DistanceTable
) -> Iterator[tuple[str, RunContents]]:
    names = _compared(search, table)
    nearest = {name: _nearest(name, names, row) for name, row in _distance_rows(table, names)}
    for id, view in search.candidates.items():
        run = candidate(workspace, view)
        sentences = (
            decisions.selection_reason(view, search),
            str(view.training.details.get("note", "")),
            decisions.seeds_behind_fitness(view, search.summary.settings),
        )
        reason = escaped(" ".join(filter(None, sentences)))
        description = _paragraphs(reason, run.description, _metric_meanings(search), nearest.get(id, ""))
        if view is search.winner:
            run = replace(run, name=f"{id} (winner)", tags=run.tags | {"won": "true"})
        yield candidate_key(view.proposal), replace(run, description=description)


def _further_seeds(workspace: Workspace, search: SearchView) -> Iterator[tuple[str, RunContents]]:
    """A candidate's trainings after its first."""
    for round in range(1, len(search.summary.rounds) + 1):
        for number, results in enumerate(workspace.trainings(round).repeats, start=2):
            for id, result in results.items():
                policy = trained_policy(workspace, round, result.policy) if result.policy else None
                about = f"Training {number} of {id}, on another seed."
                run = _training(f"{id}, seed {number}", "seed", id, about, result, policy)
                yield (
                    digest("seed", id, number, result),
                    replace(run, texts={"reward.py": search.candidates[id].member.code}),
                )


def _retrainings(workspace: Workspace, search: SearchView) -> Iterator[tuple[str, RunContents]]:
    """Of the winner and the baselines on fresh seeds, and of the winner under randomised physics."""
    for reward, retrainings in search.confirmation.rewards.items():
        for number, each in enumerate(retrainings, start=1):
            whose = "winning" if reward == WINNER else reward
            about = f"Retraining {number} of the {whose} reward, from scratch on a fresh seed."
            policy = _retrained_policy(workspace, each)
            run = _training(f"{reward}, retraining {number}", "retraining", reward, about, each.result, policy)
            metrics = run.metrics
            if benchmark := each.rollouts.benchmark if each.rollouts else None:
                results = requirement_results([benchmark], search.task.requirements)
                metrics = metrics | {"benchmark_score": benchmark.score} | requirement_metrics(results)
            yield (
                digest("retraining", reward, number, each),
                replace(
                    run,
                    params=run.params | {"seed": str(each.seed)},
                    metrics=metrics,
                    texts={"reward.py": each.job.reward if is_code(each.job.reward) else ""},
                ),
            )
    for number, proposal in enumerate(search.physics.proposals if search.physics else (), start=1):
        if proposal.policy_file and (scores := proposal.scores):
            yield (
                digest("randomised", number, proposal),
                RunContents(
                    name=f"winner, randomised physics {number}",
                    params=as_params(proposal.ranges),
                    tags={"kind": "randomised", "reward": "winner", "status": "trained"},
                    metrics={
                        "benchmark_score": scores.nominal.mean,
                        "held_out": scores.held_out.mean,
                    },
                    policy=workspace.winner_folder / Path(proposal.policy_file).name,
                ),
            )


def _retrained_policy(workspace: Workspace, retraining: Retraining) -> Path | None:
    """Searches of formats 1 and 2 left these in the cache alone, which may be gone."""
    if not (blob := retraining.result.policy):
        return None
    places = (workspace.winner_folder / Path(blob).name, Store.default().path(blob))
    return next((path for path in places if path.is_file()), None)


def _training(name: str, kind: str, reward: str, about: str, result: TrainResult, policy: Path | None) -> RunContents:
    return RunContents(
        name=name,
        params=as_params(_options(result)),
        tags={"kind": kind, "reward": reward, "status": "failed" if result.cause else "trained"},
        metrics={"env_steps": result.env_steps} | _weights(result),
        curves=_curves(result),
        description=_paragraphs(about, escaped(result.message), _links({"Report": "{search}/artifacts/index.html"})),
        policy=policy,
        status="FAILED" if result.cause else "FINISHED",
    )


def _begun_candidate(proposal: Candidate, result: TrainResult, status: str) -> RunContents:
    brief = proposal.brief
    params = {"round": proposal.round, "operator": brief.operator, "parents": ",".join(brief.parents)}
    return RunContents(
        name=proposal.id,
        params=as_params(params | _options(result) | {"origin": proposal.origin}),
        tags={"kind": "candidate", "status": status},
        curves=_curves(result),
    )


def _compared(search: SearchView, table: DistanceTable) -> list[str]:
    return [name for name in (REFERENCE, *search.candidates) if name in table]


def _distance_rows(table: DistanceTable, names: list[str]) -> Iterator[tuple[str, Array]]:
    """The matrix of `names`, row by row, so that the whole is never in memory."""
    for start in range(0, len(names), _ROWS_AT_ONCE):
        some = names[start : start + _ROWS_AT_ONCE]
        yield from zip(some, table.matrix(some, names), strict=True)


def _nearest(name: str, names: list[str], distances: Array) -> str:
    order = np.argsort(distances, kind="stable")[: NEAREST + 1]
    others = [f"{names[i]} {distances[i]:.2f}" for i in order if names[i] != name and not np.isnan(distances[i])]
    return (
        "The most similar rewards, by EPIC distance (0 is equivalent, 1 is opposed): "
        f"{', '.join(others[:NEAREST]) or 'none'}. "
        f"All its distances are in row {name} of [epic.json]({{search}}/artifacts/epic.json)."
    )


def _title(method: str, task: str, seed: int) -> str:
    return f"{method} on {task}, seed {seed}"


def _options(result: TrainResult) -> dict[str, Any]:
    return {f"{OPTIONS}.{name}": value for name, value in result.options.items()}


def _weights(result: TrainResult) -> dict[str, float]:
    """A steered training's final factors."""
    names = (f"weights/{name}" for name in safe_names(result.weights))
    return dict(zip(names, result.weights.values(), strict=True))


def _measured(values: Mapping[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}


def _curves(result: TrainResult) -> list[Point]:
    curves = result.curves
    series = {
        "train/task_score": result.task_curve,
        "train/own_return": curves.own_return,
        "train/episode_length": curves.episode_length,
    }
    names = (f"component/{name}" for name in safe_names(curves.components))
    series |= dict(zip(names, curves.components.values(), strict=True))
    return [
        (name, value, step)
        for name, values in series.items()
        for step, value in zip(curves.env_steps, values, strict=False)
    ]


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _links(addresses: Mapping[str, str]) -> str:
    return " · ".join(f"[{label}]({address})" for label, address in addresses.items() if address)
