"""A finished search made by hand, with every kind of candidate and with text that looks like markup."""

import numpy as np

from rewardsmith.config.settings import Settings
from rewardsmith.records.arrays import Episode
from rewardsmith.records.audit import Audit, Finding, Measurement, Point, Unchecked
from rewardsmith.records.calls import Message, ModelCall, Request
from rewardsmith.records.candidates import Brief, Candidate, Proposals, Verdict, Verdicts, Verified
from rewardsmith.records.distances import RoundDistances
from rewardsmith.records.evaluation import (
    Benchmark,
    Evaluation,
    Evaluations,
    Fitness,
    Measurements,
    Rollouts,
)
from rewardsmith.records.plans import ReportPlan, Runtime
from rewardsmith.records.state import EvaluatedCandidate, Selection
from rewardsmith.records.summary import (
    RANDOMISATION_FILE,
    CandidateSummary,
    Confirmation,
    Confirmed,
    Cost,
    Randomisation,
    Randomised,
    Retraining,
    RoundSummary,
    Summary,
    Sweep,
    Transfer,
    Winner,
)
from rewardsmith.records.task import ActionInfo, TaskInfo, TaskRef
from rewardsmith.records.training import Curves, Trainings, TrainJob, TrainResult
from rewardsmith.store.files import write_bytes, write_record, write_text
from rewardsmith.store.workspace import Workspace

MARKUP = "</pre><script>alert(1)</script>"
ODD_NAMES = ("_$\\frac{$", "<img src=x>", "../grip@2", "../grip#2", "距离")
STEPS = (1000, 2000, 3000)
WINNER = "r2c1"
# By id: parents, status, cause, fitness.
CAST = {
    "r1c1": ((), "trained", None, 0.4),
    "r1c2": ((), "refused", "syntax", None),
    "r1c3": ((), "trained", None, None),
    "r2c1": (("r1c1",), "trained", None, 0.9),
    "r2c2": (("r1c1", "r1c3"), "failed", "non_finite", None),
    "r2c3": (("r1c1",), "screened", None, None),
}


def confirmed(mean, low, high, seeds=2, final_step=None):
    return Confirmed(mean=mean, low=low, high=high, seeds=(mean,) * seeds, episodes=20, final_step=final_step)


def code_of(id):
    return f'def reward(state, action, next_state):\n    # {MARKUP}\n    return {{"{id}": -action[:, 0]}}\n'


def call(purpose, about, tokens=(30, 12)):
    messages = (
        Message(role="system", text="Write a reward."),
        Message(role="user", text=f"{about} {MARKUP}"),
    )
    return ModelCall(
        request=Request(purpose=purpose, messages=messages, seed=0),
        model="scripted",
        reply=f"{purpose} reply for {about} {MARKUP}",
        prompt_tokens=tokens[0],
        completion_tokens=tokens[1],
    )


def policy(store, id):
    random = np.random.default_rng(list(id.encode()))
    shapes = {"actor.0.weight": (3, 8), "actor.0.bias": 8, "actor.1.weight": (8, 2), "actor.1.bias": 2}
    arrays = {name: 0.3 * random.normal(size=shape) for name, shape in shapes.items()}
    arrays |= {"obs_mean": random.normal(size=3), "obs_std": np.full(3, 2.0), "action_shift": np.zeros(2)}
    arrays |= {"action_low": -np.ones(2), "action_high": np.ones(2), "action_scale": np.ones(2)}
    return store.put_arrays(arrays, {"hold": 4, "obs_clip": 10, "layers": 2, "action_kind": "box"})


def training(store, id, peak):
    components = {name: (0.1 * place, 0.2, -0.0004) for place, name in enumerate(("reach", *ODD_NAMES))}
    curves = Curves(env_steps=STEPS, components=components, own_return=(1, 2, 3), episode_length=(9, 9, 9))
    return TrainResult(env_steps=3000, policy=policy(store, id), curves=curves, task_curve=(0, peak / 2, peak))


def build(folder, store, cast=CAST, seed=0, video=False, measure="success", project=False, **changes):
    """`changes` replace fields of the summary."""
    workspace = Workspace.of_project(folder) if project else Workspace.of_run(folder)
    rounds = sorted({_round(id) for id in cast})
    rows = [row for round in rounds for row in _write_round(workspace, store, cast, round)]
    settings = Settings(
        method="eureka", seed=seed, train={"steps": 3000}, report={"video": video}, search={"rounds": len(rounds)}
    )
    task = TaskInfo(
        ref=TaskRef(name=settings.task, fingerprint="0"),
        goal=f"Open the window. {MARKUP}",
        fields=(),
        action=ActionInfo(kind="box", shape=(2,), low=(-1, -1), high=(1, 1)),
        observation_size=3,
        measure=measure,
        episode_steps=9,
        can_terminate=False,
    )
    write_record(workspace.report_plan_file, ReportPlan(task=task, settings=settings))
    write_record(workspace.runtime_file, Runtime(workers=1, requests=settings.requests))
    baselines = {"reference": confirmed(0.8, 0.6, 0.9), "sparse": confirmed(0, 0, 0.1)}
    summary = {
        "task": settings.task,
        "method": settings.method,
        "seed": seed,
        "proposer": "model",
        "model": "scripted",
        "measure": measure,
        "supervised": True,
        "winner": _write_winner(workspace, store, measure) if WINNER in cast else None,
        "baselines": baselines if WINNER in cast and measure else {},
        "candidates": rows,
        "rounds": [RoundSummary(round=r, best=f"r{r}c1", cost=Cost()) for r in rounds],
        "cost": Cost(env_steps=9000, model_calls=9, tokens=294),
        "notes": (f"A note. {MARKUP}",),
        "settings": settings.decisive(),
    }
    write_record(workspace.summary_file, Summary(**summary | changes))
    return workspace


def _round(id):
    return int(id[1:].partition("c")[0])


def _write_round(workspace, store, cast, round):
    candidates, verified, members, rows, results, rollouts = [], [], [], [], {}, {}
    for slot, id in enumerate(id for id in cast if _round(id) == round):
        parents, status, cause, fitness = cast[id]
        brief = Brief(operator=("fresh", "refine", "crossover")[len(parents)], parents=parents)
        place = {"id": id, "round": round, "slot": slot, "brief": brief}
        fault = {"cause": cause, "message": f"{id} is at fault {MARKUP}" if status != "trained" else ""}
        candidates.append(Candidate(**place, origin="model", reply=MARKUP, calls=(call("propose", id),)))
        repairs = (call("repair", id),) if status == "refused" else ()
        verified.append(Verified(id=id, verdict=Verdict(ok=not repairs, code=code_of(id)), calls=repairs))
        if status == "trained":
            results[id] = training(store, id, fitness or 0)
        evaluation = Evaluation(fitness=fitness and Fitness(value=fitness), feedback=f"Feedback on {id} {MARKUP}")
        trained = {"status": status, "policy": results[id].policy if id in results else None}
        members.append(EvaluatedCandidate(**place, **fault, **trained, code=code_of(id), evaluation=evaluation))
        if id in results:
            rollouts[id] = Rollouts(episodes="", env_steps=0, benchmark=fitness and Benchmark(scores=(1,)))
        scores = {"fitness": fitness, "benchmark_score": fitness and 1.0, "epic": fitness and 0.3}
        lineage = {"id": id, "round": round, "parents": parents, "operator": brief.operator}
        rows.append(CandidateSummary(**lineage, **fault, **scores, status=status, line=cause and 3))
    distances = RoundDistances(
        coverage="",
        discount=0.99,
        to_reference={row.id: row.epic for row in rows},
        between={WINNER: {"r1c1": 0.25, "r1c3": None}} if WINNER in results else {},
    )
    findings = {id: [Finding(kind="stops_short", message=f"{id} stops short {MARKUP}")] for id in results}
    records = {
        "generate": Proposals(candidates=candidates),
        "verify": Verdicts(candidates=verified),
        "train": Trainings(results=results),
        "evaluate": Evaluations(calls=(call("judge", f"round {round}", (None, None)),)),
        "select": Selection(members=members),
    }
    for stage, record in records.items():
        write_record(workspace.record_file(stage, round), record)
    write_record(
        workspace.measurements_file(round), Measurements(rollouts=rollouts, distances=distances, findings=findings)
    )
    workspace.keep_blobs(workspace.folder("train", round), [r.policy for r in results.values()], store)
    return rows


def _write_winner(workspace, store, measure):
    episodes = store.put_episodes([Episode(seed, np.zeros((4, 1)), np.zeros((3, 4))) for seed in (7, 8)])
    benchmark = Benchmark(scores=(0, 1), final=(0, 1)) if measure else None
    rollouts = Rollouts(episodes=episodes, env_steps=6, benchmark=benchmark)
    job = TrainJob(task=TaskRef(name=Settings().task, fingerprint="0"), reward=code_of(WINNER), steps=3000, seed=0)
    rewards = {
        name: [Retraining(seed=0, job=job, result=training(store, name, peak), rollouts=rollouts) for peak in peaks]
        for name, peaks in {"winner": (0.8, 1.0), "reference": (0.6, 0.8), "sparse": (0, 0)}.items()
    }
    write_record(workspace.confirmation_file, Confirmation(rewards=rewards))
    write_text(workspace.winner_folder / "reward.py", code_of(WINNER))
    write_bytes(workspace.winner_folder / "policy.safetensors", store.get(policy(store, "winner")))
    policies = [run.result.policy for runs in rewards.values() for run in runs]
    workspace.keep_blobs(workspace.winner_folder, [episodes, *policies], store)
    return Winner(
        id=WINNER,
        reward_file="winner/reward.py",
        policy_file="winner/policy.safetensors",
        fitness=0.9,
        selection_score=1.0 if measure else None,
        confirmed=confirmed(0.9, 0.75, 0.97, final_step=0.85) if measure else None,
    )


def crowd(rounds, width):
    """A cast in which each candidate descends from one of the round before, and the winner is the fittest."""
    return {
        f"r{r}c{c}": ((f"r{r - 1}c{c * 7 % width + 1}",) if r > 1 else (), "trained", None, 0.1 + (r * c % 70) / 100)
        for r in range(1, rounds + 1)
        for c in range(1, width + 1)
    } | {WINNER: CAST[WINNER]}


def add_audit(workspace, *kinds, measure="success"):
    def point(behaviour, source, earned, score):
        parts = {"components": {MARKUP: earned}, "score": score if measure else None}
        return Point(behaviour=behaviour, source=source, start=0, steps=9, own_return=earned, **parts)

    points = (point(f"idle {MARKUP}", "probe", 12.5, 0), point("trained", "trained", 7.25, 1))
    audit = Audit(
        task="a task",
        measure=measure,
        findings=[Finding(kind=kind, message=f"Evidence of {kind} {MARKUP}", evidence=points) for kind in kinds],
        warnings=(f"A warning {MARKUP}",),
        points=points,
        measurements=[Measurement(name="jerk", label="Jerk", value=3.75, reference=None, episodes=5)],
        unchecked=[Unchecked(what="Contact force", why="it has no physics")],
        env_steps=4321,
    )
    write_record(workspace.winner_folder / "audit.json", audit)
    return audit


def add_physics(workspace):
    plain = Transfer(nominal=confirmed(0.9, 0.8, 1), held_out=confirmed(0.41, 0.31, 0.51))
    better = Transfer(nominal=confirmed(0.9, 0.8, 1), held_out=confirmed(0.73, 0.63, 0.83))
    scores = {"friction": ((0.5, 1), (2, 0.9), (5, 0)), "mass": ((0.5, 0), (2, 0))}
    physics = Randomisation(
        sweep=Sweep(nominal=1, threshold=0.8, scores=scores, bounds={"friction": (0.5, 2)}),
        model=None,
        held_out={"friction": (0.3, 3)},
        plain=plain,
        randomised=better,
        proposals=[Randomised(ranges={"friction": (0.6, 1.5)}, scores=better), Randomised(message=f"Unread {MARKUP}")],
        calls=[call("randomise", "physics")],
        env_steps=8765,
    )
    write_record(workspace.winner_folder / RANDOMISATION_FILE, physics)
