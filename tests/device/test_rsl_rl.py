"""`train.learner=rsl_rl`, on a GPU if there is one, and otherwise on CPU tensors."""

import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from task_files import MOUNTAIN_CAR, elsewhere, save

from rewardsmith import api
from rewardsmith.device import learner
from rewardsmith.device.graph import ForbiddenOperation, Graph
from rewardsmith.device.tracing import trace_reward
from rewardsmith.errors import InputError, RewardFault, SetupError
from rewardsmith.export.torch_reward import Verified, torch_sandbox
from rewardsmith.records.training import REFERENCE, SPARSE, Limits, TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.job import train, training

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project")]

# A point moves along x, and terminates at a time that each episode draws. Its buffers are overwritten in place.
POINTS = """
import numpy as np, torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode, VectorEnv
from rewardsmith import Field, Requirement, Task

class Points(VectorEnv):
    single_observation_space = Dict(at=Box(-99, 99, (2,)), end=Box(0, 99, (1,)))
    single_action_space = Box(-1, 3, (1,))

    def __init__(self, num_envs, mode="DISABLED", tensors=True):
        self.num_envs, self.metadata, self.tensors = num_envs, {"autoreset_mode": AutoresetMode[mode]}, tensors
        self.state = torch.zeros(num_envs, 3, device="cuda" if tensors and torch.cuda.is_available() else "cpu")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.restart(torch.as_tensor(options["reset_mask"]) if options else torch.ones(self.num_envs, dtype=bool))
        return self.observe(self.state), {}

    def restart(self, mask):
        self.state[mask] = 0
        self.state[mask, 2] = self.state.new_tensor(self.np_random.integers(4, 16, int(mask.sum())))

    def step(self, actions):
        assert torch.is_tensor(actions) == self.tensors
        self.state[:, 0] += 0.1 * torch.as_tensor(actions)[:, 0]
        self.state[:, 1] += 1
        last, ended = self.state.clone(), self.state[:, 1] >= self.state[:, 2]
        info = {"clock": last[:, 1], "won": last[:, 0] < -0.2}
        if self.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP:
            self.restart(ended)
            final = {"final_obs": self.observe(last), "final_info": info}
            info = {"clock": self.state[:, 1], "won": ended & False, **final}
        return self.observe(self.state), -last[:, 0], ended, ended & False, info

    def observe(self, state):
        state = state if self.tensors else state.numpy()
        return {"at": state[:, :2], "end": state[:, 2:]}

FIELDS = {"x": Field(obs=("at", 0)), "end": Field(obs="end"), "clock": Field(info="clock")}
task = Task(vector_env=Points, goal="Go left.", max_steps=12, success="won", terminates_on_success=True, fields=FIELDS)
"""
WITH_GET = POINTS.replace('Field(info="clock")', "Field(get=lambda envs: envs.state[:, 1])")
WITH_HISTORY = f"""{POINTS}
FIELDS["timers"] = Field(update=lambda last, s: last + np.array([1.0, 2.0]), initial=np.zeros(2))
FIELDS["was_right"] = Field(update=lambda last, s: last | (s.x > 0.2), initial=False)
task = Task(
    vector_env=lambda n: Points(n, "SAME_STEP"), goal="Go left.", max_steps=12, fields=FIELDS, action_repeat=2,
    success="won", terminates_on_success=True,
    requirements={{"jerk": Requirement(lambda s, a, n: abs(a - s.prev_action)[:, 0], max=0.5)}},
)
"""
# The last three components are zero unless a transition spans a reset, or its history is wrong.
REWARD = """
import numpy as np

def reward(s, a, n):
    return {
        "left": 10 * (s.x - n.x) - 0.1 * n.was_right,
        "jerk": -0.1 * n.jerk,
        "clock": abs(n.clock - s.clock - 1) + abs(n.step - n.clock) + abs(s.start.clock),
        "timers": np.abs(n.timers - n.clock[:, None] * np.array([1.0, 2.0])).sum(axis=1),
        "ending": abs(n.terminated - 1.0 * (n.clock == n.end[:, 0])),
    }
"""
OPTIONS = {"num_envs": 80, "num_steps": 8, "hidden": [16], "num_learning_epochs": 2, "num_mini_batches": 2}


def job_on(text, reward, name="points.py", **more):
    info = describe(save(Path.cwd(), text, name), Store.default())
    given = {"learner": "rsl_rl", "steps": 2560, "seed": 1, "options": OPTIONS} | more
    return TrainJob(task=info.ref, reward=reward, **given), info, Store.default()


def test_it_learns_a_steered_reward_that_reads_history_and_stores_the_same_policy():
    job, info, store = job_on(WITH_HISTORY, REWARD, steps=16_000, steer=True)
    with training(job, info, store) as run:
        checkpoint = run.advance()
        result, trainer = run.result(store), run.learner._trainer
        observations = trainer._observations()
        outputs = trainer._ppo.actor(observations).detach().cpu().numpy()

    assert result.env_steps == 16_000
    assert all(max(result.curves.components[name]) == 0 for name in ("clock", "timers", "ending"))
    assert result.task_curve[0] == 0 and result.task_curve[-1] == 1
    assert result.links["jerk"] == "jerk" and len({weights[1] for _, weights in result.weight_path}) > 1
    # The environment's three values are followed by both timers, the flag, the previous action and the step.
    seen = observations["policy"].cpu().numpy()
    assert checkpoint.policy.observed == ("timers", "was_right", "prev_action", "step")
    np.testing.assert_array_equal(seen[:, [3, 4, 7]], seen[:, [1]] * [1, 2, 1])
    np.testing.assert_allclose(checkpoint.policy.act(seen), np.clip(1 + 2 * outputs, -1, 3), atol=1e-4)


def test_another_interpreter_trains_the_same_policy():
    here = train(*job_on(WITH_GET, REFERENCE))[0]
    there = train(*job_on(elsewhere(WITH_GET, sys.executable), REFERENCE, "there.py"))[0]
    assert here.curves.own_return[-1] > here.curves.own_return[0]
    assert (there.policy, there.curves) == (here.policy, here.curves)


def test_the_sparse_reward_teaches_and_a_warm_start_carries_on():
    first = train(*job_on(WITH_GET, SPARSE, steps=12_000, options=OPTIONS | {"init_std": 1.5}))[0]
    assert first.task_curve[-1] > first.task_curve[0] + 0.3
    again = train(*job_on(WITH_GET, SPARSE, steps=1280, start_policy=first.policy))[0]
    assert again.task_curve[0] > first.task_curve[0] + 0.3

    job, info, store = job_on(WITH_GET, SPARSE, start_policy=first.policy, start_share=0.25)
    with training(job, info, store) as blended, training(job_on(WITH_GET, SPARSE)[0], info, store) as fresh:
        found, initial = (run.learner.policy().arrays["actor.0.weight"] for run in (blended, fresh))
    trained = store.get_arrays(first.policy)[0]["actor.0.weight"]
    np.testing.assert_allclose(found, 0.25 * trained + 0.75 * initial, atol=1e-6)


def test_an_audit_does_not_step_one_copy_for_as_long_as_the_batch_trained(monkeypatch):
    monkeypatch.setattr("rewardsmith.search.finish.audit.MOST_STEPS_ON_DEVICE", 500)
    settings = {"train.learner": "rsl_rl", "train.options": OPTIONS, "workers": 1}
    audit = api.audit(REFERENCE, save(Path.cwd(), WITH_GET), steps=6400, settings=settings)
    first, longer = 6400, 0.4 * 2 * 6400
    assert audit.complete and first + 0.9 * longer < audit.env_steps < first + longer + 1000


def test_a_reward_that_differs_on_the_device_fails(monkeypatch):
    x_before = [["slice.Tensor", [{"tensor": 0}, 1, 0, 1], {}]]
    monkeypatch.setattr(learner, "torch_sandbox", nullcontext)
    monkeypatch.setattr(learner, "trace_reward", lambda *arguments: (("x",), x_before))
    result = train(*job_on(WITH_GET, "def reward(s, a, n):\n    return {'x': n.x}\n"))[0]
    assert result.policy is None and "is off by up to 0.3" in result.message


def test_a_trace_runs_on_another_device_and_holds_no_branch():
    _, info, store = job_on(WITH_GET, REFERENCE)

    def traced(value):
        code = f"import numpy as np\ndef reward(s, a, n):\n    return {{'x': {value}}}\n"
        return trace_reward(Verified(code, info, sample(info.ref.name, store), Limits(), None), 5, program)[1]

    with torch_sandbox(Verified("", info, None, Limits(), None)) as program:
        graph = Graph(traced("np.interp(n.x, [0, 1], [2, 3]) + np.ones(len(a))"), torch.device("meta"))
        assert graph(*(torch.empty(5, width, device="meta").double() for width in (3, 1, 3, 3, 3))).shape == (5, 1)
        with pytest.raises(RewardFault, match="as `if` and `float` do"):
            traced("n.x if (n.x > 99).any() else s.x")
        with pytest.raises(RewardFault, match=r"line 3.*np\.unwrap has no torch form"):
            traced("np.unwrap(n.end)[:, 0]")


def test_operations_cannot_change_their_inputs():
    states = torch.ones(2, 1)
    doubled = Graph([["mul_.Scalar", [{"tensor": 0}, 2], {}]], torch.device("cpu"))(states)
    assert (doubled.tolist(), states.tolist()) == ([[2], [2]], [[1], [1]])


@pytest.mark.parametrize("name", ["from_file.default", "as_strided.default", "set_.default", "add.overloads"])
def test_only_listed_operations_run(name):
    with pytest.raises(ForbiddenOperation):
        Graph([[name, [], {}]], torch.device("cpu"))


@pytest.mark.parametrize(
    ("text", "steps", "message"),
    [
        (MOUNTAIN_CAR, 50_000, "needs `vector_env` or `mjlab`"),
        (WITH_GET, 5000, "num_envs=1024 and num_steps=24, its first comes after 24,576"),
    ],
    ids=["plain", "short"],
)
def test_what_it_cannot_train_is_refused(text, steps, message):
    with pytest.raises(InputError, match=message):
        api.train(REFERENCE, save(Path.cwd(), text), steps=steps, settings={"train.learner": "rsl_rl"})


def test_a_simulator_on_numpy_arrays_is_refused():
    with pytest.raises(SetupError, match="needs torch tensors"):
        train(*job_on(POINTS.replace("tensors=True", "tensors=False"), REFERENCE))
