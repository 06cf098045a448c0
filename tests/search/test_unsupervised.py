"""No prompt of an unsupervised preset changes with the score, a success flag or an episode's length."""

import numpy as np
import pytest
from painted import PaintedTask
from tiny import JUDGE, scripted

from rewardsmith.config.methods import preset_names
from rewardsmith.config.resolve import combine
from rewardsmith.evaluate.judge import fields_without_score
from rewardsmith.records.arrays import Episode
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Verdict, Verdicts, Verified
from rewardsmith.records.evaluation import Benchmark, Rollouts
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Curves, Trainings, TrainJob, TrainResult
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.setup.configure import _plans
from rewardsmith.search.stages import evaluate
from rewardsmith.search.stages.generate import generate
from rewardsmith.search.stages.select import select
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.video import render

CODE = "def reward(state, action, next_state):\n    return {'effort': action.reshape(len(action), -1).sum(axis=1)}\n"
UNSUPERVISED = [{"method": name} for name in preset_names() if not combine({"method": name}).supervised]
UNSUPERVISED.append({"method": "text2reward", "feedback.trajectories": True, "feedback.summarise": True})
LEAKING_FIELDS = {
    "minigrid/door-key-5x5": ["at_goal"],
    "gridworld/hungry-thirsty": ["hungry"],
    "mujoco/inverted-pendulum": [],
    "metaworld/reach": [],
    "own": ["solved"],
}


class Scripted:
    def ask(self, requests):
        bodies = ({"messages": [{"content": message.text} for message in each.messages]} for each in requests)
        return [ModelCall(request=r, model="m", reply=scripted(body)) for r, body in zip(requests, bodies, strict=True)]


def own_task(folder):
    """Random actions never succeed, so nothing shows that `solved` is the success flag."""
    path = folder / "painted task.py"
    PaintedTask(folder)
    fields = '{"solved": Field(get=lambda env: float(env.level >= 900)), "level"'
    path.write_text(path.read_text().replace('{"level"', fields).replace(">= 150", ">= 900"))
    return str(path)


def asked(values, task, leaking, monkeypatch, score):
    """Every request of two rounds. The policies look and earn the same whatever their `score`, 0 or 1."""
    pair = combine(values).traits("evaluate.fitness").compares_pairs
    shape = {"task": task.ref.name, "search.candidates": 1 + pair, "judge.repeats": 1, "model.name": "scripted"}
    settings, resources = combine(JUDGE | shape | values), Resources()
    first, second = (_plans(settings, task, round, {}, None) for round in (1, 2))
    length = 3 + 8 * score * task.can_terminate
    states = np.full((length + 1, sum(field.size for field in task.fields)), 0.25)
    for name in leaking:
        states[-1, task.columns()[name]] = score
    episodes = resources.store.put_episodes([Episode(0, states, np.ones((length, task.action.size)))])
    played = Rollouts(episodes=episodes, env_steps=length, benchmark=Benchmark(scores=(score,), final=(score,)))
    monkeypatch.setattr(evaluate, "score_all", lambda jobs, *_: dict.fromkeys(jobs, played))

    proposals = generate(first["generate"], SearchState(), resources)
    ids = [candidate.id for candidate in proposals.candidates]
    curves = Curves(env_steps=(9,), components={"effort": (1,)}, own_return=(length,), episode_length=(length,))
    result = TrainResult(
        policy=resources.store.put_arrays({}, {"kind": "mpc", "hold": 1}), curves=curves, task_curve=(score,)
    )
    job = TrainJob.of(settings.train, task.ref, CODE, 0)
    trainings = Trainings(jobs=dict.fromkeys(ids, job), results=dict.fromkeys(ids, result))
    verdicts = Verdicts(candidates=[Verified(id=id, verdict=Verdict(ok=True, code=CODE)) for id in ids])
    evaluations, _ = evaluate.evaluate(first["evaluate"], verdicts, trainings, SearchState(), resources)
    selection = select(first["select"], proposals, verdicts, trainings, evaluations, SearchState(), resources)
    later = generate(second["generate"], SearchState().after(selection), resources)
    holders = [*proposals.candidates, evaluations, later, *later.candidates]
    return [call.request for holder in holders for call in holder.calls]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "leaking"), LEAKING_FIELDS.items())
def test_prompts_are_the_same_for_a_policy_that_fails_and_one_that_succeeds(project, monkeypatch, name, leaking):
    monkeypatch.setattr(render, "rendering_problem", lambda name: None)
    monkeypatch.setattr(render, "frames", lambda name, episode, steps, px: np.zeros((len(steps), px, px, 3), np.uint8))
    monkeypatch.setattr(Resources, "model", lambda self, settings: Scripted())
    task = describe(own_task(project) if name == "own" else name, Resources().store)
    assert list(task.columns().keys() - fields_without_score(task, Resources().store).keys()) == leaking
    for values in (*UNSUPERVISED, {"method": "eureka"}):
        failing, succeeding = (asked(values, task, leaking, monkeypatch, score) for score in (0, 1))
        # Eureka is the control: it shows that a leak would be noticed.
        assert (failing == succeeding) == (values in UNSUPERVISED), values
        text = "\n".join(message.text for request in succeeding for message in request.messages)
        assert values not in UNSUPERVISED or not any(w in text for w in ("episode length", "success rate"))
        assert ("The simulator measured" in text) == combine(values).judge.states
