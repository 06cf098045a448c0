"""The CPU time of every command, on a small input and on one ten times as large. Prints a Markdown table.

python benchmarks/commands.py [COMMAND ...] [--through cli api dvc]

The task is nearly free and trainings are short, so that rewardsmith's own work shows. Each measurement starts in a
new project folder, and counts workers and sandboxes. The command line and DVC pay for start-up. The API
is called in this process after a warm-up call, as in a notebook, and so shows best how the work grows.
"""

import argparse
import ctypes
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from rewardsmith import api

TASK = Path(__file__).resolve().parent / "inputs/point.py"
REWARD = """def reward(state, action, next_state):
    return {{"distance": -abs(next_state.position - next_state.goal), "effort": -0.01 * action[:, 0] ** {power}}}
"""
REWARDS = [f"reward_{number}.py" for number in range(20)]
FIRST, SECOND = REWARDS[:2]
TRAINING = {"workers": 1, "train.learner": "ppo", "train.options.num_envs": 2}
"""These go into params.yaml, where the commands that train find them."""
SHORT = TRAINING | {
    "train.steps": 400,
    "evaluate.episodes": 1,
    "report.confirm_seeds": 1,
    "report.episodes": 1,
    "report.audit": False,
    "report.video": False,
}
TUNING = SHORT | {"search.rounds": 1, "search.candidates": 2, "report.term_seeds": 1}
SEARCH = SHORT | {"task": "task.py", "search.rounds": 1, "search.candidates": 1, "report.baselines": False}
STUDY = SHORT | {"tasks": ["task.py"], "rounds": 1, "candidates": 1}
PR_SET_CHILD_SUBREAPER = 36
DVC_ROUNDS = 5
"""What `rewardsmith init` makes room for. DVC also visits the stages of rounds that a search does not use."""


@dataclass(frozen=True)
class Call:
    """A command with its input. The command line and the API give their arguments and options the same names."""

    command: str
    arguments: tuple[str | list[str], ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    fields: int = 4
    episode_steps: int = 20
    searched: int = 0
    """The candidates of the finished search that it finds in `search/`, if it needs one."""


def search(settings: dict[str, Any] | None = None, **task_sizes: int) -> Call:
    return Call("run", options={"out": "search"}, settings=SEARCH | (settings or {}), **task_sizes)


def tune(candidates: int) -> Call:
    return Call("tune", (FIRST,), ON_TASK | {"out": "search"}, TUNING | {"search.first_round": candidates})


def study(command: str, seeds: int, **keys: Any) -> Call:
    """Its number of searches grows with its `seeds`."""
    return Call(command, options={"out": "study"}, settings=STUDY | {"seeds": list(range(seeds))} | keys)


def unused_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


ON_TASK, SERVING = {"task": "task.py"}, {"port": unused_port()}
ONE_CHOICE = {"train.checkpoint": ["last", "peak_reward"]}
HELD_OUT = {"tasks": [], "seeds": [99]}

# What grows, its small size, and the call for a size.
CASES: list[tuple[str, int, Callable[[int], Call]]] = [
    ("candidates", 1, lambda n: search({"search.candidates": n})),
    ("rounds", 1, lambda n: search({"search.rounds": n})),
    ("fields", 4, lambda n: search(fields=n)),
    ("episode steps", 20, lambda n: search(episode_steps=n)),
    ("environments", 2, lambda n: search({"train.options.num_envs": n})),
    ("candidates", 2, tune),
    ("seeds", 1, lambda n: study("compare", n, methods=["best-of-n"])),
    ("seeds", 1, lambda n: study("ablate", n, baselines=["eureka"], choices=ONE_CHOICE)),
    ("seeds", 1, lambda n: study("climb", n, trials=2, space=ONE_CHOICE, held_out=HELD_OUT)),
    ("fields", 4, lambda n: Call("check", settings=SEARCH, fields=n)),
    ("rewards", 2, lambda n: Call("verify", (REWARDS[:n],), ON_TASK)),
    ("steps", 400, lambda n: Call("train", (FIRST,), ON_TASK | {"steps": n})),
    ("seeds", 1, lambda n: Call("confirm", ([FIRST, SECOND],), ON_TASK | {"steps": 400, "seeds": n})),
    ("steps", 400, lambda n: Call("audit", (FIRST,), ON_TASK | {"steps": n})),
    ("fields", 4, lambda n: Call("distance", (FIRST, SECOND), ON_TASK, fields=n)),
    ("candidates", 2, lambda n: Call("export", ("search",), {"top": n}, searched=n)),
    ("candidates", 2, lambda n: Call("ui", options=SERVING, searched=n)),
    ("candidates", 2, lambda n: Call("watch", ("search",), SERVING, searched=n)),
    ("candidates", 2, lambda n: Call("rate", ("search",), SERVING, searched=n)),
    ("rounds", 5, lambda n: Call("init", ("project",), {"rounds": n})),
    ("", 0, lambda _: Call("new", ("MountainCar-v0",), {"goal": "Reach the flag.", "out": "car.py"})),
    ("", 0, lambda _: Call("tasks")),
    ("", 0, lambda _: Call("methods")),
]


def through_cli(call: Call) -> None:
    words = [word for each in call.arguments for word in ([each] if isinstance(each, str) else each)]
    words += [f"--{name}={value}" for name, value in call.options.items()]
    words += [
        f"-S{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in call.settings.items()
    ]
    run_program(["rewardsmith", call.command, *words], call.options.get("port"))


def through_api(call: Call) -> None:
    options = call.options | ({"settings": call.settings} if call.settings else {})
    if port := call.options.get("port"):
        interrupt_once_served(port, os.getpid())
    getattr(api, call.command)(*call.arguments, **options)


def through_dvc(call: Call) -> None:
    run_program(["dvc", "repro"])


INTERFACES = {"cli": through_cli, "api": through_api, "dvc": through_dvc}
TITLES = {"cli": "Command line", "api": "Python API", "dvc": "DVC"}


def run_program(words: list[str], port: int | None = None) -> None:
    """Shows its output only if it fails. A server on `port` is stopped after its first page."""
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        if port:
            interrupt_once_served(port, process.pid)
        output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{output}")


def interrupt_once_served(port: int, pid: int) -> None:
    """In the background, waits for the server's first page, and then presses Ctrl-C."""

    def visit() -> None:
        while True:
            with suppress(ConnectionRefusedError):
                connection = HTTPConnection("127.0.0.1", port)
                connection.request("GET", "/")
                connection.getresponse().read()
                connection.close()
                return os.kill(pid, signal.SIGINT)
            time.sleep(0.2)

    threading.Thread(target=visit, daemon=True).start()


def write_inputs(call: Call) -> None:
    Path("task.py").write_text(f"{TASK.read_text()}\n\ntask = point_task({call.fields}, {call.episode_steps})\n")
    Path("params.yaml").write_text(json.dumps(TRAINING))
    for number, name in enumerate(REWARDS):
        Path(name).write_text(REWARD.format(power=2 * number + 2))


@cache
def finished_project(candidates: int) -> TemporaryDirectory[str]:
    """A folder with a finished search, for the commands that read one. It is deleted when Python exits."""
    folder, call = TemporaryDirectory(), search({"search.candidates": candidates})
    with chdir(folder.name):
        write_inputs(call)
        through_api(call)
    return folder


@contextmanager
def project_for(call: Call, interface: str) -> Iterator[None]:
    """Works in a new folder that holds the call's input."""
    with TemporaryDirectory() as folder, chdir(folder):
        if interface == "dvc":
            api.init(".", rounds=max(call.settings["search.rounds"], DVC_ROUNDS))
            write_inputs(call)
            Path("params.yaml").write_text(json.dumps(call.settings))
        elif call.searched:
            shutil.copytree(finished_project(call.searched).name, folder, dirs_exist_ok=True)
        else:
            write_inputs(call)
        yield


def cpu_seconds() -> float:
    """So far, of this process and all beneath it, whether they have ended or not."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def measure(call: Call, interface: str) -> float:
    with project_for(call, interface):
        before = cpu_seconds()
        INTERFACES[interface](call)
        return cpu_seconds() - before


def rows(commands: list[str], interfaces: list[str]) -> Iterator[list[str]]:
    """The table's cells, a row at a time. A call that several rows share is measured once."""
    measured: dict[tuple[str, str], float] = {}
    warm: set[str] = set()
    for what, small, call_for in CASES:
        calls = [call_for(small), call_for(10 * small)] if small else [call_for(0)]
        command = calls[0].command
        if commands and command not in commands:
            continue
        if command not in warm:  # This also compiles the bytecode that the other interfaces load.
            measure(calls[0], "api")
            warm.add(command)
        row = [f"`{command}`", f"{small:,} → {10 * small:,} {what}" if small else ""]
        for interface in interfaces:
            # DVC's pipeline is a search. A study under DVC is one stage that calls the command line.
            supported = calls if interface != "dvc" or command == "run" else []
            for call in supported:
                if (repr(call), interface) not in measured:
                    measured[repr(call), interface] = measure(call, interface)
            row.append(" → ".join(f"{measured[repr(call), interface]:.1f}" for call in supported))
        yield row


def isolate() -> None:
    """Shuts out the user's own cache and MLflow, and makes the processes that a command leaves behind count."""
    for name in ("REWARDSMITH_CACHE", "MLFLOW_TRACKING_URI", "DVC_ROOT"):
        os.environ.pop(name, None)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores Ctrl-C.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commands", nargs="*", metavar="COMMAND", help="By default, all.")
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    asked = parser.parse_args()
    if unknown := set(asked.commands) - {call_for(small).command for _, small, call_for in CASES}:
        parser.error(f"There is no command {', '.join(sorted(unknown))}.")
    isolate()

    header = ["Command", "Input", *(TITLES[interface] for interface in asked.through)]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows(asked.commands, asked.through):
        print(f"| {' | '.join(row)} |", flush=True)
    print(f"\nIn CPU-seconds. The whole benchmark took {cpu_seconds():.0f}.")


if __name__ == "__main__":
    main()
