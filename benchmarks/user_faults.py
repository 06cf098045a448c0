"""Does to tiny searches what users do, in seeded sequences, and counts the harm.

python benchmarks/user_faults.py [SEED...]      (0 to 99 unless given)

Between searches and in the middle of them, a sequence edits the task, what the task reads, its reward, its success rule
and its settings, sets caps, mistypes the model's name, presses Ctrl-C, deletes the cache, clones the project, and
leaves files of its own where a search writes. The model is a scripted server on loopback, which echoes a made-up key.

Each search that finishes is compared with one made undisturbed from an empty cache. One that stops must leave the
earlier results as they were. Most run in this process, and a clone of those is a copy of what DVC would pull. The last
two of each hundred use git and DVC themselves.
"""

import json
import logging
import os
import random
import shutil
import subprocess
import sys
import tempfile
import traceback
import zlib
from collections import Counter, defaultdict
from contextlib import chdir, suppress
from functools import cache
from pathlib import Path

from ruamel.yaml import YAML

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from model_server import Fault, ModelServer, Reply, text_of
from sliding import SMALL, pull
from tiny import TINY, served

from rewardsmith import RewardsmithError, api

HARMS = (
    *("wrong results", "lost files", "lost results", "replies bought twice", "caps exceeded", "keys leaked"),
    *("tracebacks", "never finished"),
)
KEY = "sk-made-up-for-this-benchmark-0123456789"
REPLY_TOKENS = 1000
"""Each reply is billed for all of these, most as thinking, and so costs a dollar."""
FIXED = TINY | SMALL | {"verify.repair": "trace", "model.max_tokens": REPLY_TOKENS}
PRICES = {"caps.model_prompt_price": 0, "caps.model_reply_price": 1e6 / REPLY_TOKENS}
CHOICES = {
    "gain": (0.05, 0.02),
    "tolerance": (0.1, 0.4),
    "reward": (None, 1, -1),
    "train.steps": (64, 128),
    "search.rounds": (1, 2),
    "evaluate.success_at": ("last", "any", "share"),
}
"""All that decides a result. The keys with a dot are settings."""
CAPS = ({}, {"caps.model_calls": 1}, {"caps.model_calls": 99}, {"caps.usd": 2.5}, {"caps.env_steps": 100})
PULLED = ("settings", "rounds", "winner", "summary.json")
RESULTS = ("summary.json", "winner/reward.py", "winner/policy.safetensors")

TASK = """import os
from pathlib import Path

import gymnasium as gym
import numpy as np

from rewardsmith import Field, Task

FILE = Path(__file__).with_name("gain.txt")
{gain}


class Slider(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.x, self.goal = 0, 0.0, self.np_random.uniform(-1, 1)
        return np.array([self.x, self.goal]), dict()

    def step(self, action):
        self.steps += 1
        self.x += (gain() if self.steps > 44 else 0.05) * float(np.clip(action[0], -1, 1))
        return np.array([self.x, self.goal]), -abs(self.x - self.goal), False, False, dict()


task = Task(
    env=Slider,
    goal="Move the slider to the goal.",
    fields=dict(x=Field(obs=0, role="effector"), goal=Field(obs=1, role="goal")),
    success=lambda state: np.abs(state.x - state.goal) < {tolerance},
    max_steps=48,
)
"""
"""The gain acts only in an episode's last four steps, where a short trial of the task would miss it."""
GAIN_SOURCES = {
    "a data file read late": "gain = lambda: float(FILE.read_text())",
    "a variable read late": "gain = lambda: float(os.environ['GAIN'])",
    "an imported module": "from drive import gain",
    "a module imported late": "def gain():\n    import drive\n    return drive.gain()",
    "a data file read at import": "GAIN = float(FILE.read_text())\ngain = lambda: GAIN",
    "the task file": "gain = lambda: {gain}",
}
counts = Counter(dict.fromkeys(HARMS, 0))


class Provider:
    """Its first reply to a request holds no code, so each candidate costs two calls. Every answer echoes the key."""

    def __init__(self):
        self.bought = []

    def __call__(self, body):
        if body["model"] != "scripted":
            return Fault(401, f"The key {KEY} has no access to this model.")
        self.bought.append((body["seed"], *(message["content"] for message in body["messages"])))
        prompt, text = text_of(body), f"No idea. Your key is {KEY}."
        if "No idea." in prompt:
            text = f"```python\n# For {KEY}\n{pull(zlib.crc32(prompt.encode()) % 9 + 1)}```"
        return Reply(text, usage={"prompt_tokens": 9999, "completion_tokens": 50, "total_tokens": 9999 + REPLY_TOKENS})


class User(logging.Handler):
    """One project, and what its user knows: the files that are theirs, and the replies that they have paid for."""

    def __init__(self, seed, server):
        super().__init__()
        self.seed, self.rng, self.server = seed, random.Random(seed), server
        self.state = {key: self.rng.choice(values) for key, values in CHOICES.items()}
        self.gain_source = list(GAIN_SOURCES)[seed % len(GAIN_SOURCES)]
        self.out, self.caps, self.typo = Path("r"), {}, {}
        self.own_files, self.paid, self.history = {}, defaultdict(set), []
        self.pending, self.lines, self.billed = {}, 0, set()

    @property
    def records(self):
        return self.out

    @property
    def reports(self):
        return self.out

    def settings(self):
        start = {"search.start_from": ["a.py"]} if self.state["reward"] else {}
        chosen = {key: value for key, value in self.state.items() if "." in key}
        return FIXED | served(self.server) | PRICES | self.caps | chosen | start | self.typo

    def save(self):
        gain = self.state["gain"]
        source = GAIN_SOURCES[self.gain_source].format(gain=gain)
        Path(SMALL["task"]).write_text(TASK.format(gain=source, tolerance=self.state["tolerance"]))
        Path("drive.py").write_text(f"def gain():\n    return {gain}\n")
        Path("gain.txt").write_text(str(gain))
        Path("a.py").write_text(pull(self.state["reward"] or 1))

    def change(self, key):
        self.state[key] = self.rng.choice([value for value in CHOICES[key] if value != self.state[key]])
        self.save()

    # What a user does. Each method's name is printed.

    def edit_the_gain(self):
        self.change("gain")

    def edit_the_success_test(self):
        self.change("tolerance")

    def change_the_success_rule(self):
        self.change("evaluate.success_at")

    def edit_the_reward(self):
        self.change("reward")

    def edit_a_setting(self):
        self.change(self.rng.choice(["train.steps", "search.rounds"]))

    def change_a_cap(self):
        self.caps = self.rng.choice(CAPS)
        self.save()

    def cap_the_steps_exactly(self):
        steps = self.state["train.steps"] * self.state["search.rounds"]
        self.caps = {"caps.env_steps": steps + self.rng.choice([-1, 0, 1])}
        self.save()

    def mistype_the_model(self):
        """For the next search only."""
        self.typo = {"model.name": "scirpted"}
        self.state["search.rounds"] = 2  # Round 1 may hold only the user's reward, and ask no model.
        self.save()

    def delete_the_cache(self):
        shutil.rmtree(".rewardsmith", ignore_errors=True)
        self.paid["cache"].clear()

    def press_ctrl_c(self):
        raise KeyboardInterrupt

    def clone_and_pull(self):
        source, clone = self.out.resolve(), Path(tempfile.mkdtemp(dir=".."))
        (clone / self.out).mkdir()
        for path in (source / name for name in PULLED if (source / name).exists()):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, clone / self.out / path.name)
        for path in [path for path in self.own_files if path.is_relative_to(source)]:
            if (copy := clone.resolve() / self.out / path.relative_to(source)).exists():
                self.own_files[copy] = self.own_files[path]
        self.move_to(clone)

    def leave_a_file(self):
        names = ("winner/reward.py", "winner/tuned.safetensors", "index.html")
        self.write(self.rng.choice([self.records / "rounds/1/train/notes.txt", *(self.reports / n for n in names)]))

    def point_out_at_their_own_folder(self):
        self.out = Path(f"theirs{len(self.history)}")
        self.write(self.out / self.rng.choice(["stamps.json", "index.html", "summary.json", "rounds/1", "notes.txt"]))

    BETWEEN = (
        *(mistype_the_model, cap_the_steps_exactly, change_the_success_rule, edit_the_success_test, clone_and_pull),
        *(leave_a_file, change_a_cap, delete_the_cache, edit_the_reward, edit_a_setting, point_out_at_their_own_folder),
    )
    DURING = (edit_the_gain, edit_the_success_test, edit_the_reward, edit_a_setting, delete_the_cache, press_ctrl_c)

    def move_to(self, clone):
        os.chdir(clone)
        self.paid.clear()
        self.save()

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write("# Mine.\n")
        self.own_files[path.resolve()] = path.read_bytes()

    def do(self, action, when=""):
        self.history.append(name := action.__name__.replace("_", " ") + when)
        counts[f"  {name}"] += 1
        getattr(self, action.__name__)()

    def emit(self, record):
        self.read_progress(record.getMessage())

    def read_progress(self, line):
        """Each line of progress is a moment at which the user may act."""
        self.lines += 1
        self.harm("keys leaked", KEY in line)
        self.pay()
        if action := self.pending.pop(self.lines, None):
            self.do(action, " during a search")

    def pay(self):
        while self.server.respond.bought:
            request, stores = self.server.respond.bought.pop(), (self.paid["cache"], self.paid[self.out])
            self.harm("replies bought twice", any(request in requests for requests in stores))
            for requests in (*stores, self.billed):
                requests.add(request)

    def search(self):
        """What went wrong, if anything."""
        log = logging.getLogger("rewardsmith")
        log.handlers = [self]
        try:
            api.run(self.out, self.settings(), report=self.seed % 25 == 0, track=False)
        except (RewardsmithError, KeyboardInterrupt) as error:
            return repr(error)
        except Exception:
            return traceback.format_exc()
        finally:
            log.handlers = [logging.NullHandler()]

    def attempt(self, disturbances=0):
        """Runs one search and checks what it left. Returns whether it finished."""
        self.pending = {self.rng.randint(1, 12): self.rng.choice(self.DURING) for _ in range(disturbances)}
        self.lines, self.billed, began, earlier = 0, set(), dict(self.state), self.results()
        self.paid[self.out] |= recorded(self.records)
        os.environ["GAIN"] = str(began["gain"])
        fault = self.search()
        self.typo = {}
        self.pay()
        self.history.append(fault or "finished")
        counts["searches that stopped" if fault else "searches that finished"] += 1
        if fault:
            self.harm("tracebacks", "Traceback" in fault)
            self.harm("keys leaked", KEY in fault)
            self.harm("lost results", earlier and self.results() != earlier)
        else:
            self.check_result(began)
        most_calls = self.caps.get("caps.model_calls", self.caps.get("caps.usd", 99))
        self.harm("caps exceeded", len(self.billed) > most_calls)
        self.check_export()
        self.check_files(fault or "")
        return not fault

    def results(self):
        """The files of the last search that found a winner, if there is one."""
        with suppress(OSError):
            return [(self.reports / name).read_bytes() for name in RESULTS]

    def check_result(self, began):
        summary = json.loads((self.reports / "summary.json").read_text())
        self.billed |= recorded(self.records, len(summary["rounds"]))
        rounds = len(summary["rounds"]) if summary["stopped_by"] and self.caps else began["search.rounds"]
        expected = undisturbed(self.server, *(began | {"search.rounds": rounds}).values())
        self.harm("wrong results", outcome(self.reports) != expected)
        steps = summary["cost"]["env_steps"]
        self.harm("caps exceeded", steps > self.caps.get("caps.env_steps", steps))

    def check_files(self, fault):
        self.harm("keys leaked", any(KEY.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file()))
        for path, data in list(self.own_files.items()):
            if lost := not path.is_file() or path.read_bytes() != data:
                del self.own_files[path]
            self.harm("lost files", lost)
        if "overwrit" in fault:  # The user does as they are told.
            for path in Path.cwd().glob("*/**/*"):
                if self.own_files.pop(path, None):
                    path.unlink()

    def check_export(self):
        """An exported winner must be the reward that earned the confirmed score."""
        with tempfile.TemporaryDirectory() as folder, suppress(RewardsmithError):
            text = api.export(self.reports, folder)[0].read_text()
            counts["exports"] += 1
            summary = json.loads((self.reports / "summary.json").read_text())
            retraining = first_retraining(self.reports)
            scores = retraining["rollouts"]["benchmark"]["scores"]
            self.harm("wrong results", retraining["job"]["reward"].splitlines()[-1] not in text)
            self.harm("wrong results", abs(summary["winner"]["confirmed"]["mean"] - sum(scores) / len(scores)) > 1e-12)
            self.harm("keys leaked", KEY in text)

    def harm(self, name, happened):
        if happened:
            counts[name] += 1
            print(f"seed {self.seed}, {name}, gain in {self.gain_source}:", *self.history, sep="\n  ", file=sys.stderr)

    def play(self):
        """The first two changes come one at a time, so that neither hides a stale result of the other."""
        self.save()
        self.attempt()
        for action in (User.edit_the_gain, self.BETWEEN[self.seed % len(self.BETWEEN)]):
            self.do(action)
            self.attempt()
        for action in self.rng.choices(self.BETWEEN, k=2):
            self.do(action)
        self.attempt(disturbances=2)
        self.finish()

    def finish(self):
        self.caps = self.rng.choice([{}, {"caps.model_calls": 98}])
        self.save()
        self.harm("never finished", not any(self.attempt() for _ in range(3)))


class DvcUser(User):
    """Uses `dvc repro`, and real clones."""

    records, reports = Path("outputs"), Path("reports")
    DURING = (User.edit_the_gain, User.edit_the_reward, User.edit_a_setting, User.delete_the_cache)

    def call(self, command):
        subprocess.run(command, shell=True, check=True, capture_output=True)

    def save(self):
        super().save()
        YAML().dump(self.settings(), Path("params.yaml"))

    def leave_a_file(self):
        self.write(self.reports / "winner" / self.rng.choice(["reward.py", "tuned.safetensors"]))

    def clone_and_pull(self):
        clone = tempfile.mkdtemp(dir="..")
        self.call("git add -A && git -c user.name=A -c user.email=a@example.org commit -qm Search && dvc push")
        self.call(f"git clone -q . {clone} && cd {clone} && dvc pull --allow-missing")
        self.move_to(clone)

    def search(self):
        with subprocess.Popen(["dvc", "repro"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as dvc:
            output = ""
            for line in dvc.stdout:
                output += line
                if line.startswith(("Round", "Confirming")):
                    self.read_progress(line)
        self.harm("keys leaked", KEY in output)
        return output[-1500:] if dvc.returncode else None

    def play(self):
        self.state["search.rounds"] = 2
        api.init(".", rounds=2)
        self.call(f"dvc remote add -d storage {Path(tempfile.mkdtemp(dir='..')).resolve()}")
        self.save()
        if not self.attempt(disturbances=2):
            self.attempt()
        for action in (User.clone_and_pull, User.leave_a_file):
            self.do(action, " under DVC")
        self.finish()


def recorded(root, rounds=2):
    """The requests whose replies a search's records hold."""
    paths = (path for round in range(1, rounds + 1) for path in root.glob(f"rounds/{round}/[gv]*/record.json"))
    candidates = (candidate for path in paths for candidate in json.loads(path.read_text()).get("candidates", ()))
    requests = (call["request"] for candidate in candidates for call in candidate["calls"])
    return {(request["seed"], *(message["text"] for message in request["messages"])) for request in requests}


def first_retraining(reports):
    return json.loads((reports / "winner/confirmation.json").read_text())["rewards"]["winner"][0]


def outcome(reports):
    """What equal searches must agree on."""
    summary = json.loads((reports / "summary.json").read_text())
    delivered = [(reports / "winner" / name).read_bytes() for name in ("reward.py", "policy.safetensors")]
    return summary["winner"], summary["candidates"], first_retraining(reports)["rollouts"], delivered


@cache
def undisturbed(server, *state):
    """The outcome of a search from an empty cache, with the gain written into its task file."""
    user = User(0, server)
    user.state, user.gain_source = dict(zip(CHOICES, state, strict=True)), "the task file"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        user.save()
        api.run("r", user.settings(), report=False, track=False)
        server.respond.bought.clear()
        return outcome(Path("r"))


def main(seeds):
    for name in [name for name in os.environ if name.startswith(("REWARDSMITH_", "MLFLOW_", "DVC_", "OPENAI_"))]:
        del os.environ[name]
    os.environ["OPENAI_API_KEY"] = KEY
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    logging.getLogger("rewardsmith").setLevel(logging.INFO)
    with ModelServer(Provider()) as server:
        for seed in seeds:
            user = (DvcUser if seed % 100 >= 98 else User)(seed, server)
            with tempfile.TemporaryDirectory() as folder, chdir(tempfile.mkdtemp(dir=folder)):
                user.play()
            counts["sequences"] += 1
            steps = [line[:100] for line in user.history]
            print(f"seed {seed}, gain in {user.gain_source}:", *steps, sep="\n  ", flush=True)
    print("\n".join(f"{name}: {count}" for name, count in sorted(counts.items())))
    sys.exit(any(counts[name] for name in HARMS))


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or range(100))
