"""Exports, run in a process that cannot import rewardsmith, against our own simulator, sandbox and policy."""

import ast
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from task_files import LAKE, MOUNTAIN_CAR, WALKER, WALKER_ENV, install, save

from rewardsmith import api
from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError, NoWinner
from rewardsmith.export.write import export
from rewardsmith.records.candidates import Brief, Verdict, Verdicts, Verified
from rewardsmith.records.evaluation import Benchmark, Evaluation, Fitness, Measurements, Rollouts
from rewardsmith.records.plans import ReportPlan
from rewardsmith.records.policy import Policy
from rewardsmith.records.state import EvaluatedCandidate, Selection
from rewardsmith.records.summary import CandidateSummary, Confirmation, Confirmed, Cost, RoundSummary, Summary, Winner
from rewardsmith.records.training import Limits, Trainings, TrainJob
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_record
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.scoring import Scorer
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.rollout import rollout
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.train.job import train
from rewardsmith.verify.forms import Form

STEPS = 30
PLAYER = f"""
import importlib.util, json, sys
sys.modules["rewardsmith"] = sys.modules["torch"] = sys.modules["pydantic"] = None
import gymnasium, numpy as np

results = []
for path in sys.argv[2:]:
    spec = importlib.util.spec_from_file_location("exported", path)
    exported = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(exported)
    env = exported.make_env()
    policy, steps = exported.load_policy(env), []
    # The second episode shows that a reset leaves nothing behind.
    for seed, limit in ((4, 3), (5, {STEPS})):
        obs, _ = env.reset(seed=seed)
        policy.reset()
        steps.clear()
        for _ in range(limit):
            action = policy(obs)
            assert env.action_space.contains(action) and env.observation_space.contains(obs)
            obs, reward, terminated, truncated, info = env.step(action)
            names = ("reward_components", "original_reward", "benchmark_score")
            steps.append([np.ravel(action).tolist(), reward, *(info[name] for name in names)])
            if terminated or truncated:
                break
    results.append(steps)
with open(sys.argv[1], "w") as file:
    json.dump(results, file)
"""
CAR_REWARD = "def reward(state, action, next_state):\n    return {'speed': next_state.velocity**2}\n"


class Search:
    """A finished search of one round, whose members share one briefly trained policy."""

    def __init__(self, folder, name, codes, *, fitness=None, winner="c0", own_observation=False):
        store, self.workspace = Store(folder / "cache"), Workspace.of_run(folder / "run")
        self.name, self.info, self.codes = name, describe(name, store), codes
        job = TrainJob(task=self.info.ref, reward=codes[0], own_observation=own_observation, steps=64, seed=0)
        result = train(job, self.info, store)[0]
        blob, results = result.policy, {f"c{i}": result for i in range(len(codes))}
        write_record(
            self.workspace.record_file("train", 1), Trainings(jobs=dict.fromkeys(results, job), results=results)
        )
        verified = [Verified(id=f"c{i}", verdict=Verdict(ok=True, code=code)) for i, code in enumerate(codes)]
        verified.append(Verified(id="refused", verdict=Verdict(ok=False)))
        write_record(self.workspace.record_file("verify", 1), Verdicts(candidates=verified))
        scored = Rollouts(episodes="", env_steps=0, benchmark=Benchmark(scores=(0.25,)))
        write_record(self.workspace.measurements_file(1), Measurements(rollouts=dict.fromkeys(results, scored)))
        write_record(self.workspace.confirmation_file, Confirmation())
        self.policy = Policy(*store.get_arrays(blob))
        self.workspace.keep_blobs(self.workspace.folder("train", 1), [blob], store)
        members = [
            EvaluatedCandidate(
                id=f"c{slot}",
                round=1,
                slot=slot,
                code=code,
                policy=blob,
                brief=Brief(operator="refine", parents=(f"c{slot - 1}",)) if slot else Brief(),
                observation_size=len(self.policy.arrays["obs_mean"]) if own_observation else None,
                evaluation=Evaluation(fitness=fitness and Fitness(value=fitness[slot])),
            )
            for slot, code in enumerate(codes)
        ]
        refused = EvaluatedCandidate(id="refused", round=1, slot=len(codes), status="refused")
        write_record(self.workspace.record_file("select", 1), Selection(members=(*members, refused)))
        write_record(self.workspace.report_plan_file, ReportPlan(task=self.info, settings=Settings()))
        write_record(self.workspace.summary_file, summary(name, [*members, refused], winner))

    def check(self, paths):
        """Plays each exported file elsewhere, and the same episode here."""
        results = self.workspace.root / "results.json"
        files = [path for path in paths if path.suffix == ".py"]
        done = subprocess.run([sys.executable, "-c", PLAYER, results, *files], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        sim = make_simulator(load_task(self.name), original=True)
        scorer = Scorer.of(self.info)
        codes = [self.codes[0], *reversed(self.codes[1:])]
        with Program(codes[0], self.info, Limits()) as program:

            def actor(sim, row):
                own = self.policy.about["own_observation"]
                return self.policy.act(program.observe(row[None]) if own else sim.observation()[None])[0]

            ours = rollout(sim, actor, 5, action_repeat=self.policy.action_repeat, limit=STEPS, scorer=scorer)
            for code, steps in zip(codes, json.loads(results.read_text()), strict=True):
                actions, rewards, components, originals, scores = zip(*steps, strict=True)
                program.load(code)
                close = {"rtol": 1e-6, "atol": 1e-9}
                np.testing.assert_allclose(actions, ours.episode.actions, **close)
                np.testing.assert_allclose(rewards, program.total(ours.episode.transitions()), **close)
                for name, values in program.components(ours.episode.transitions()).items():
                    if name != "remainder":
                        np.testing.assert_allclose([step[name] for step in components], values, **close)
                np.testing.assert_allclose(originals, ours.reference, **close)
                assert scores[-1] == pytest.approx(ours.score)


def summary(task, members, winner):
    sure = Confirmed(mean=0.75, low=0.5, high=0.875, seeds=(0.7, 0.8), episodes=10)
    files = {"reward_file": "", "policy_file": ""}
    return Summary(
        **{"task": task, "method": "eureka", "seed": 0, "proposer": "model", "measure": "success"},
        model="some-model\nraise SystemExit\r1 / 0",
        supervised=True,
        winner=winner and Winner(id=winner, fitness=None, selection_score=0.25, confirmed=sure, **files),
        candidates=[
            CandidateSummary(
                **{"id": m.id, "round": 1, "parents": m.brief.parents, "operator": m.brief.operator},
                **{"status": m.status, "cause": None, "fitness": m.fitness, "epic": None},
                benchmark_score=0.25 if m.policy else None,
            )
            for m in members
        ],
        rounds=[RoundSummary(round=1, best=winner, cost=Cost())],
        cost=Cost(),
        settings={},
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("metaworld/window-close", "-np.linalg.norm(next_state.hand_pos - state.object_pos, axis=1)"),
        ("mujoco/hopper", "next_state.forward_velocity - state.forward_velocity + state.joint_velocities[:, 1]"),
        ("minigrid/key-corridor", "(next_state.facing * state.key_pos).sum(1) + np.arange(6.0)[action]"),
    ],
)
def test_each_suite_exports(tmp_path, name, terms):
    search = Search(tmp_path, name, [f"def reward(state, action, next_state):\n    return {{'a': {terms}}}"])
    paths = export(search.workspace, tmp_path / "out")
    assert [path.name for path in paths] == ["reward_1.py", "reward_1.npz"]
    assert search.codes[0] in paths[0].read_text() and "import rewardsmith" not in paths[0].read_text()
    search.check(paths)


@pytest.mark.slow
def test_every_form_of_reward_means_what_it_did_in_the_sandbox(tmp_path):
    head = "def reward(state, action, next_state):\n    "
    codes = [
        head + "return {'speed': next_state.velocity**2, 'alive': 1, 'right': next_state.position > -0.5}",
        head + "return next_state.position - math.pi * action[:, 0]",
        head + "return 3 * state.position, {'part': state.position}",
        head + "return state.position, {}",
        head + "next_state.position[:] += 1\n    return next_state.position - state.position",
        "from __future__ import annotations\nGAIN: Gain = 2  # é\n"
        "def reward(state: State, action: np.ndarray, next_state: 'State') -> Terms[é]:\n"
        "    return GAIN * state.position",
        head + "return next_state.position - state.start.position",
        per_step := Form(row_by_row=True).applied(
            head + "return 1.0 if action[0] > 0 else float(state.start.position)"
        ),
        # These take names that the wrapper uses.
        "_Row = 1\n" + per_step,
        "def native(x):\n    return x / 2\ntask = '''a\\n\n'''\n" + head + "return native(state.position) * len(task)",
        "max = float = 3\n" + head + "return max * state.position",
        "from numpy import exp as Path\n" + head + "return Path(state.position)",
        "from dataclasses import dataclass\n@dataclass\nclass Actor:\n    gain: float = 2\n"
        + (head + "return Actor().gain * state.position"),
    ]
    search = Search(tmp_path, save(tmp_path / "task", MOUNTAIN_CAR), codes)
    paths = export(search.workspace, tmp_path / "out", top=len(codes))
    assert ["_REWARD_SOURCE" in path.read_text() for path in paths[::2]] == [False] + 5 * [True] + 7 * [False]
    search.check(paths)


def test_a_task_file_travels_with_its_modules_and_a_designed_observation(tmp_path):
    code = (
        "def observation(state):\n    return {'at': state.place / 5, 'moved': state.last_move[:, 0]}\n\n"
        "def reward(state, action, next_state):\n"
        "    return {'x': next_state.x + state.last_move[:, 1], 'left': np.arange(3.0)[action[:, 0]]}\n"
    )
    name = save(tmp_path / "task", WALKER, walker_env=WALKER_ENV)
    search = Search(tmp_path, name, [code], own_observation=True)
    paths = export(search.workspace, tmp_path / "my exports" / "walker.py")
    assert [path.name for path in paths] == ["walker.py", "walker.npz"]
    search.check(paths)


def test_discrete_observations_export_from_another_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path, LAKE)
    search = Search(tmp_path, "my_task.py", ["def reward(s, a, n):\n    return n.cell - s.cell + a"])
    monkeypatch.chdir(tmp_path / "cache")
    paths = export(search.workspace, tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    search.check(paths)


def test_an_installed_task_exports(tmp_path, monkeypatch):
    install(tmp_path / "site", monkeypatch, "from .limits import FLAG\n" + MOUNTAIN_CAR.replace("0.45", "FLAG"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    search = Search(tmp_path, "acme/Car", [CAR_REWARD])
    search.check(export(search.workspace, tmp_path / "out"))


def test_the_winner_comes_first_then_the_fittest_and_no_reward_is_run(tmp_path, caplog):
    marker = tmp_path / "ran"
    codes = [CAR_REWARD, *(f"open({str(marker)!r}, 'w')\n{CAR_REWARD}" for _ in range(3))]
    search = Search(tmp_path, save(tmp_path, MOUNTAIN_CAR), codes, fitness=[0.1, 0.9, 0.5, 0.9], winner="c2")
    texts = [path.read_text() for path in export(search.workspace, tmp_path / "out", top=9)[::2]]
    assert [text.split("Candidate:")[1].split(",")[0].strip() for text in texts] == ["c2", "c1", "c3", "c0"]
    assert "Only 4 candidates" in caplog.text and not marker.exists()
    assert "c2 (refine of c1), c1 (refine of c0), c0 (fresh)" in texts[0]
    assert "0.75 (95% interval 0.5 to 0.875)" in texts[0] and "0.875" not in texts[1]
    assert "model-written code" in texts[0] and "outside the sandbox" in texts[0]


def test_nothing_is_overwritten_and_equal_searches_give_equal_bytes(tmp_path):
    search = Search(tmp_path, save(tmp_path, MOUNTAIN_CAR), [CAR_REWARD, CAR_REWARD])
    code, policy = export(search.workspace, tmp_path / "out")
    assert export(search.workspace, tmp_path / "out") == [code, policy]
    assert str(tmp_path) not in code.read_text().partition("\nimport ")[2]
    with np.load(policy, allow_pickle=False) as file:
        assert file["format"] == 1 and not any("critic" in name for name in file)
    code.write_text("mine")
    with pytest.raises(InputError, match=r"reward_1\.py already exists"):
        export(search.workspace, tmp_path / "out", top=2)
    assert code.read_text() == "mine" and sorted(code.parent.iterdir()) == [policy, code]


def test_what_cannot_be_exported_is_refused(tmp_path, caplog):
    name, out = save(tmp_path, MOUNTAIN_CAR), tmp_path / "out"
    workspace = Search(tmp_path, name, [CAR_REWARD]).workspace
    with pytest.raises(InputError, match="1 or more"):
        export(workspace, out, top=0)
    Path(name).write_text(MOUNTAIN_CAR.replace('"velocity"', '"speed"'))
    with pytest.raises(InputError, match="have changed since the search"):
        export(workspace, out)
    Path(name).write_text(MOUNTAIN_CAR.replace("Field, Task", "Field, RewardsmithError, Task"))
    assert "scores may no longer hold" in export(workspace, tmp_path / "edited")[0].read_text()
    assert "scores may no longer hold" in caplog.text
    assert "line 1: an export does not carry rewardsmith's RewardsmithError" in caplog.text
    Path(name).write_text(MOUNTAIN_CAR)
    next(workspace.folder("train", 1).glob("*.safetensors")).write_bytes(b"cut")
    with pytest.raises(InputError, match="is damaged"):
        export(workspace, out)
    write_record(workspace.summary_file, workspace.summary().model_copy(update={"winner": None}))
    with pytest.raises(NoWinner):
        export(workspace, out)
    assert not out.exists()


DISC = """
import gymnasium as gym
import numpy as np
from rewardsmith import Field, Task

class Disc(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (2,), np.float64)
    action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = 0.0, self.np_random.uniform(1, 2)
        return self.see(), {}

    def see(self):
        return np.array([self.x, self.goal])

    def step(self, action):
        self.x += 0.3 + 0.01 * float(np.sum(action))
        return self.see(), -abs(self.x - self.goal), False, False, {}

env, more = Disc, {}
fields = {"x": Field(obs=0), "goal": Field(obs=1)}
%s
task = Task(env=env, goal="Pass.", fields=fields, **{"success": lambda s: s.x > s.goal, "max_steps": 12} | more)
"""
KINDS_OF_ENVIRONMENT = {
    "normalised": "env = lambda: gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(Disc()))",
    "clipped": "Disc.action_space = gym.spaces.Box(-50.0, 50.0, (1,))\nenv = lambda: gym.wrappers.ClipAction(Disc())",
    "stacked": "env = lambda: gym.wrappers.FrameStackObservation(Disc(), 3)",
    "resets itself": """
class env(Disc):
    def step(self, action):
        obs, reward, *_ = super().step(action)
        if self.x < self.goal:
            return obs, reward, False, False, {}
        return self.reset()[0], reward, True, False, {"final_obs": obs}
more = {"success_at": "share"}
""",
    "info at times": """
class env(Disc):
    def step(self, action):
        return *super().step(action)[:4], {"past": self.x} if self.x > 1 else {}
fields["x"] = Field(info="past", default=0.5)
""",
    "masked": """
class env(Disc):
    action_space = gym.spaces.Discrete(3)

    def action_masks(self):
        return np.arange(3) == int(10 * self.x) % 3

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)
""",
    "text and image": """
class env(Disc):
    camera = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)
    observation_space = gym.spaces.Dict(at=Disc.observation_space, camera=camera, mission=gym.spaces.Text(9))

    def see(self):
        return {"at": super().see(), "camera": np.zeros((32, 32, 3), np.uint8), "mission": "go"}
fields = {"x": Field(obs=("at", 0)), "goal": Field(get=lambda env: env.goal)}
""",
    "falls while succeeding": """
class env(Disc):
    def step(self, action):
        return *super().step(action)[:2], self.x > 2.5, False, {}
more = {"terminates_on_success": False}
""",
}
GAP_REWARD = "def reward(state, action, next_state):\n    return {'gap': next_state.x - state.goal}\n"


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS_OF_ENVIRONMENT)
def test_an_export_reads_acts_and_scores_as_the_search_did(tmp_path, kind):
    search = Search(tmp_path, save(tmp_path / "task", DISC % KINDS_OF_ENVIRONMENT[kind]), [GAP_REWARD])
    search.check(export(search.workspace, tmp_path / "out"))


@pytest.mark.slow
def test_isaac_lab_eurekas_form_exports(tmp_path, project):
    Path("mine.py").write_text(
        "import torch\n\ndef _get_rewards_eureka(self):\n    gap = -torch.abs(self.x - self.goal)\n"
        "    effort = -torch.sum(self.actions**2, dim=-1) + torch.zeros(self.num_envs, device=self.device)\n"
        "    return gap + effort, {'gap': gap, 'effort': effort}\n"
    )
    [path] = api.export("mine.py", "out.py", task=save(tmp_path / "task", DISC % ""))
    env = runpy.run_path(str(path))["make_env"]()
    env.reset(seed=0)
    obs, reward, *_, info = env.step(np.array([0.5]))
    assert info["reward_components"] == pytest.approx({"gap": obs[0] - obs[1], "effort": -0.25})
    assert reward == pytest.approx(obs[0] - obs[1] - 0.25)


def test_without_a_stored_source_the_task_beside_the_search_wins_over_one_in_the_working_folder(tmp_path, monkeypatch):
    save(tmp_path / "theirs", DISC % "# The searched task.")
    monkeypatch.chdir(tmp_path / "theirs")
    search = Search(tmp_path / "theirs", "my_task.py", [GAP_REWARD])
    save(tmp_path / "mine", DISC % "more = {'max_steps': 3}")
    monkeypatch.chdir(tmp_path / "mine")
    text = export(search.workspace, Path("out"))[0].read_text()
    assert "# The searched task." in text and "may no longer hold" not in text


def test_what_an_export_carries_runs_on_python_3_10(tmp_path):
    search = Search(tmp_path, save(tmp_path, DISC % ""), [GAP_REWARD])
    path = export(search.workspace, tmp_path / "out")[0]
    carried = runpy.run_path(str(path))["_LIBRARY_FILES"]
    assert "_rewardsmith.tasks.scoring" in carried
    allowed = {*sys.stdlib_module_names, "numpy", "gymnasium", "_rewardsmith"} - {"tomllib"}
    for text in (path.read_text(), *(text for _, text in carried.values())):
        for node in ast.parse(text, feature_version=(3, 10)).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert getattr(node, "module", node.names[0].name).partition(".")[0] in allowed
                assert not {"Self", "StrEnum"} & {alias.name for alias in node.names}
