"""Does to tiny searches what users do, in seeded sequences, and counts the harm.

python benchmarks/user_faults.py [SEED...]      (0 to 99 unless given)

Between searches and in the middle of them, a sequence edits the task, its reward and its settings, presses Ctrl-C,
deletes the cache, clones the project, and leaves files of its own where a search writes. Each search that finishes
is compared with one made undisturbed from an empty cache. Most run in this process, and a clone of those is a copy
of what DVC would pull. The last two of each hundred use git and DVC themselves.
"""

import json
import logging
import os
import random
import shutil
import ssl
import subprocess
import sys
import tempfile
import traceback
import zlib
from collections import Counter, defaultdict
from contextlib import chdir, suppress
from functools import cache
from io import BytesIO
from pathlib import Path

from ruamel.yaml import YAML

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from model_server import ModelServer, Reply, text_of
from sliding import FROM_FILE, SLIDER, SMALL, pull
from tiny import TINY, served

from rewardsmith import RewardsmithError, api
from rewardsmith.sandbox import program, wire
from rewardsmith.sandbox.child import Runner
from rewardsmith.search.execution import resources
from rewardsmith.search.setup import configure, inputs
from rewardsmith.tasks.sim import coverage

HARMS = ("wrong results", "lost files", "replies bought twice", "caps exceeded", "tracebacks", "never finished")
REPLY_TOKENS = 1000
"""Each reply is billed for all of these, most as thinking, and so costs a dollar."""
FIXED = TINY | SMALL | {"verify.repair": "trace", "model.max_tokens": REPLY_TOKENS}
PRICES = {"caps.model_prompt_price": 0, "caps.model_reply_price": 1e6 / REPLY_TOKENS}
CHOICES = {"gain": (0.05, 0.02), "reward": (None, 1, -1), "train.steps": (64, 128), "search.rounds": (1, 2)}
CAPS = ({}, {"caps.model_calls": 1}, {"caps.model_calls": 99}, {"caps.usd": 2.5}, {"caps.env_steps": 128})
TASKS = {
    "source": lambda gain: SLIDER.replace("GAIN = 0.05", f"GAIN = {gain}"),
    "data read at import": lambda _: SLIDER.replace("GAIN = 0.05", f"GAIN = {FROM_FILE}"),
    "data read at each reset": lambda _: SLIDER.replace("+= GAIN", "+= self.gain").replace(
        "seed=seed)", f"seed=seed); self.gain = {FROM_FILE}"
    ),
    "variable": lambda _: SLIDER.replace("GAIN = 0.05", 'GAIN = float(os.environ["GAIN"])'),
}
PULLED = ("settings", "rounds", "winner", "summary.json")
counts = Counter(dict.fromkeys(HARMS, 0))


class Provider:
    """Its first reply to a request holds no code, so each candidate costs two calls."""

    def __init__(self):
        self.bought = []

    def __call__(self, body):
        self.bought.append((body["seed"], *(message["content"] for message in body["messages"])))
        mended = "No idea." in text_of(body)
        text = f"```python\n{pull(zlib.crc32(text_of(body).encode()) % 9 + 1)}```" if mended else "No idea."
        return Reply(text, usage={"prompt_tokens": 9999, "completion_tokens": 50, "total_tokens": 9999 + REPLY_TOKENS})


class User(logging.Handler):
    """One project, and what its user knows: the files that are theirs, and the replies that they have paid for."""

    def __init__(self, seed, server):
        super().__init__()
        self.seed, self.rng, self.server = seed, random.Random(seed), server
        self.state = {key: self.rng.choice(values) for key, values in CHOICES.items()}
        self.gain_in, self.caps, self.out = self.rng.choice(list(TASKS)), {}, Path("r")
        self.mine, self.paid, self.pending, self.story = {}, defaultdict(set), {}, []

    @property
    def records(self):
        return self.out

    @property
    def reports(self):
        return self.out

    def settings(self):
        own = {"search.start_from": ["a.py"]} if self.state["reward"] else {}
        numbers = {key: value for key, value in self.state.items() if "." in key}
        return FIXED | served(self.server) | PRICES | self.caps | numbers | own

    def save(self):
        Path(SMALL["task"]).write_text(TASKS[self.gain_in](self.state["gain"]))
        os.environ["GAIN"] = str(self.state["gain"])
        Path("gain.txt").write_text(os.environ["GAIN"])
        Path("a.py").write_text(pull(self.state["reward"] or 1))

    def change(self, key):
        self.state[key] = self.rng.choice([value for value in CHOICES[key] if value != self.state[key]])
        self.save()

    def edit_the_task(self):
        self.change("gain")

    def edit_the_reward(self):
        self.change("reward")

    def edit_a_setting(self):
        self.change(self.rng.choice(["train.steps", "search.rounds"]))

    def change_a_cap(self):
        self.caps = self.rng.choice(CAPS)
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
        for path in [path for path in self.mine if path.is_relative_to(source)]:
            if (copy := clone.resolve() / self.out / path.relative_to(source)).exists():
                self.mine[copy] = self.mine[path]
        self.move_to(clone)

    def move_to(self, clone):
        os.chdir(clone)
        self.paid.clear()
        self.save()

    def leave_a_file(self):
        names = ("winner/reward.py", "winner/tuned.safetensors", "index.html")
        self.write(self.rng.choice([self.records / "rounds/1/train/notes.txt", *(self.reports / n for n in names)]))

    def point_out_at_a_folder_of_theirs(self):
        self.out = Path(f"theirs{len(self.story)}")
        self.write(self.out / self.rng.choice(["stamps.json", "index.html", "summary.json", "rounds/1", "notes.txt"]))

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write("# Mine.\n")
        self.mine[path.resolve()] = path.read_bytes()

    BETWEEN = (edit_the_task, edit_the_reward, edit_a_setting, change_a_cap, change_a_cap, delete_the_cache)
    BETWEEN += (clone_and_pull, leave_a_file, point_out_at_a_folder_of_theirs)
    DURING = (edit_the_task, edit_the_task, edit_the_reward, edit_a_setting, delete_the_cache, press_ctrl_c)

    def do(self, action, when=""):
        self.story.append(name := action.__name__.replace("_", " ") + when)
        counts[f"  {name}"] += 1
        getattr(self, action.__name__)()

    def emit(self, record):
        """Each line of progress is a moment at which the user may act."""
        self.lines += 1
        self.pay()
        if action := self.pending.pop(self.lines, None):
            self.do(action, " during a search")

    def pay(self):
        while self.server.respond.bought:
            request, shelves = self.server.respond.bought.pop(), (self.paid["cache"], self.paid[self.out])
            self.harm("replies bought twice", any(request in namespace for namespace in shelves))
            for namespace in (*shelves, self.billed):
                namespace.add(request)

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

    def attempt(self, disturbances):
        """Whether the search finished."""
        self.pending = {self.rng.randint(1, 16): self.rng.choice(self.DURING) for _ in range(disturbances)}
        self.lines, self.billed, began, caps = 0, set(), dict(self.state), self.caps
        self.paid[self.out] |= recorded(self.records)
        fault = self.search()
        self.pay()
        self.story.append(fault or "finished")
        counts["searches that stopped" if fault else "searches that finished"] += 1
        self.harm("tracebacks", "Traceback" in (fault or ""))
        self.check_files(fault or "")
        if not fault:
            summary = json.loads((self.reports / "summary.json").read_text())
            self.billed |= recorded(self.records, len(summary["rounds"]))
            rounds = len(summary["rounds"]) if summary["stopped_by"] and caps else began["search.rounds"]
            expected = undisturbed(self.server, *(began | {"search.rounds": rounds}).values())
            self.harm("wrong results", outcome(self.reports) != expected)
            steps = sum(candidate["env_steps"] for candidate in summary["candidates"])
            self.harm("caps exceeded", steps > caps.get("caps.env_steps", steps))
        self.harm("caps exceeded", len(self.billed) > caps.get("caps.model_calls", caps.get("caps.usd", 99)))
        self.check_export()
        return not fault

    def check_files(self, fault):
        for path, data in list(self.mine.items()):
            if lost := not path.is_file() or path.read_bytes() != data:
                del self.mine[path]
            self.harm("lost files", lost)
        if "overwrit" in fault:  # The user does as they are told.
            for path in Path.cwd().glob("*/**/*"):
                if self.mine.pop(path, None):
                    path.unlink()

    def check_export(self):
        """An exported winner must be the reward that earned the confirmed score."""
        with tempfile.TemporaryDirectory() as folder, suppress(RewardsmithError):
            text = api.export(self.reports, folder)[0].read_text()
            counts["exports"] += 1
            summary = json.loads((self.reports / "summary.json").read_text())
            confirmed = json.loads((self.reports / "winner/confirmation.json").read_text())["rewards"]["winner"][0]
            scores = confirmed["rollouts"]["benchmark"]["scores"]
            earned = confirmed["job"]["reward"].splitlines()[-1] in text
            earned &= summary["winner"]["confirmed"]["mean"] == sum(scores) / len(scores)
            self.harm("wrong results", not earned)

    def harm(self, name, happened):
        if happened:
            counts[name] += 1
            print(f"seed {self.seed}, {name}, gain in {self.gain_in}:", *self.story, sep="\n  ", file=sys.stderr)

    def play(self, searches=2):
        self.save()
        for _ in range(searches):
            self.attempt(self.rng.randint(0, 2))
            for action in self.rng.choices(self.BETWEEN, k=2):
                self.do(action)
        self.finish()

    def finish(self):
        self.caps = self.rng.choice([{}, {"caps.model_calls": 98}])
        self.save()
        self.harm("never finished", not any(self.attempt(0) for _ in range(3)))


class DvcUser(User):
    """DVC watches files alone, and its outputs are its own to replace: all but the winner's folder."""

    records, reports = Path("outputs"), Path("reports")
    DURING = (User.edit_the_task, User.edit_the_reward, User.edit_a_setting, User.delete_the_cache)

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
            said = ""
            for line in dvc.stdout:
                said += line
                if line.startswith(("Round", "Confirming")):
                    self.emit(line)
        return said[-1500:] if dvc.returncode else None

    def play(self):
        self.gain_in, self.state["search.rounds"] = self.rng.choice(list(TASKS)[:3]), 2
        api.init(".", rounds=2)
        self.call(f"dvc remote add -d shelf {Path(tempfile.mkdtemp(dir='..')).resolve()}")
        self.save()
        if not self.attempt(2):
            self.attempt(0)
        for action in (User.clone_and_pull, User.leave_a_file):
            self.do(action, " under DVC")
        self.finish()


def recorded(root, rounds=2):
    """The requests whose replies a search's records hold."""
    paths = (path for round in range(1, rounds + 1) for path in root.glob(f"rounds/{round}/[gv]*/record.json"))
    candidates = (candidate for path in paths for candidate in json.loads(path.read_text()).get("candidates", ()))
    requests = (call["request"] for candidate in candidates for call in candidate["calls"])
    return {(request["seed"], *(message["text"] for message in request["messages"])) for request in requests}


def outcome(reports):
    """Without EPIC, which DVC's stages measure on all the usual states."""
    summary = json.loads((reports / "summary.json").read_text())
    rollouts = json.loads((reports / "winner/confirmation.json").read_text())["rewards"]["winner"][0]["rollouts"]
    handed = [(reports / "winner" / name).read_bytes() for name in ("reward.py", "policy.safetensors")]
    return summary["winner"], [row | {"epic": None} for row in summary["candidates"]], rollouts, handed


@cache
def undisturbed(server, *state):
    user, gain = User(0, server), os.environ["GAIN"]
    user.state, user.gain_in = dict(zip(CHOICES, state, strict=True)), "source"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        user.save()
        api.run("r", user.settings(), report=False, track=False)
        server.respond.bought.clear()
        os.environ["GAIN"] = gain
        return outcome(Path("r"))


class Inline:
    """Stands in for the sandbox's process, whose start would take most of the time. The rewards are this file's own."""

    open, protections = True, ()

    def __init__(self, setup, limits):
        self.runner, self.libraries = Runner(setup | limits.model_dump()), set()

    def ask(self, message, *_):
        request, values = wire.unpack(BytesIO(message).read)
        header, arrays = getattr(self.runner, request["do"])(request, values)
        return wire.unpack(BytesIO(wire.pack(header, *arrays)).read)

    def close(self):
        pass


def start_worker(*arguments, usual=resources._start_worker):
    usual(*arguments)
    run_rewards_inline()


def run_rewards_inline():
    program.Process = Inline


def cut_start_up_costs():
    """Of the searches in this process. None of these decides what is reused, overwritten or paid for here."""
    run_rewards_inline()
    resources._start_worker = start_worker
    configure.preflight = lambda *_, **__: None
    inputs.code_files = lambda *_: []
    ssl.create_default_context = cache(ssl.create_default_context)
    wander = coverage.wander
    coverage.wander = lambda sim, actor, steps, *rest: wander(sim, actor, steps // 20, *rest)


def main(seeds):
    for name in [name for name in os.environ if name.startswith(("REWARDSMITH_", "MLFLOW_", "DVC_", "OPENAI_"))]:
        del os.environ[name]
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    logging.getLogger("rewardsmith").setLevel(logging.INFO)
    cut_start_up_costs()
    with ModelServer(Provider()) as server:
        for seed in seeds:
            with tempfile.TemporaryDirectory() as folder, chdir(tempfile.mkdtemp(dir=folder)):
                (DvcUser if seed % 100 >= 98 else User)(seed, server).play()
            counts["sequences"] += 1
            print(seed, {name: counts[name] for name in HARMS}, file=sys.stderr, flush=True)
    print("\n".join(f"{name}: {count}" for name, count in sorted(counts.items())))
    sys.exit(any(counts[name] for name in HARMS))


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or range(100))
