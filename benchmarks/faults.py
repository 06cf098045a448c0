"""Kills tiny searches at random and answers them with faults, then counts the harm. Linux only.

python benchmarks/faults.py [KILLS [FAULTY_REPLIES]]      (50 and 200 unless given)

Each broken search starts from an empty cache and is compared, byte for byte, with an unbroken one.
"""

import ctypes
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path

import psutil
from ruamel.yaml import YAML

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from model_server import Fault, ModelServer, Raw, Reply, Stall
from tiny import TINY, scripted, served

from rewardsmith import api
from rewardsmith.errors import SetupError
from rewardsmith.records.calls import ModelCall
from rewardsmith.store.files import read_record
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace

AT_ONCE = {"Retry-After": 0}
FAULTS = (
    *[Fault(status, headers=AT_ONCE) for status in (429, 429, 500, 502, 503, 504)] * 2,
    Fault(429, code="insufficient_quota"),
    Fault(401),
    Fault(400, "This exceeds the context length."),
    Raw(b'{"choices": [{"mess', length=999),
    Raw(b"<html>Bad gateway</html>"),
    Stall(),
    Stall(trickle=True),
)
KILLS = {
    "SIGKILL to the first process": lambda pid: os.kill(pid, signal.SIGKILL),
    "SIGKILL to the group": lambda pid: os.killpg(pid, signal.SIGKILL),
    "Ctrl-C": lambda pid: os.killpg(pid, signal.SIGINT),
}
GRACE_S = 10
HARMS = ("results changed", "saved calls repeated", "finished trainings repeated", "processes left")
rng, counts = random.Random(0), Counter(dict.fromkeys(HARMS, 0))


class Script:
    """Some replies are poor, the same ones in every search. With `fault_share`, faults come at random."""

    def __init__(self):
        self.start(Path())

    def start(self, project, fault_share=0.0):
        self.project, self.fault_share, self.answered = project, fault_share, set()

    def __call__(self, body):
        seed = body["seed"]
        saved = (self.project / ".rewardsmith/replies").glob("*.json")
        if seed in {read_record(path, ModelCall).request.seed for path in saved}:
            counts["saved calls repeated"] += 1
        if rng.random() < self.fault_share:
            counts["faulty replies"] += 1
            return rng.choice(FAULTS)
        counts["answered calls sent again"] += seed in self.answered
        self.answered.add(seed)
        time.sleep(0.2)
        text = scripted(body)
        poor = (Reply(text[:150], "length"), Reply(""), Reply(None, refusal="No."), Reply(text, usage=None))
        return (*poor, *[text] * 3)[seed % 7]


def outcome(files):
    folders = {"rounds": files.root / "rounds", "winner": files.winner_folder}
    found = {
        (name, path.relative_to(folder)): path.read_bytes()
        for name, folder in folders.items()
        for path in folder.rglob("[!.]*")
        if path.is_file()
    }
    return found | {"summary": files.summary_file.read_bytes()}


def compare(found, unbroken):
    changed = [name for name in found.keys() | unbroken.keys() if found.get(name) != unbroken.get(name)]
    for name in changed:
        print("changed:", name)
    counts["results changed"] += bool(changed)


def processes_left():
    deadline = time.monotonic() + GRACE_S
    while (left := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        psutil.wait_procs(left, timeout=0.2)
    for process in left:
        with suppress(psutil.Error):
            print("left:", process.cmdline())
            process.kill()
    psutil.wait_procs(left)
    return len(left)


def prepare(project, settings, dvc):
    """The command, and where its files will lie."""
    project.mkdir()
    if not dvc:
        words = [word for key, value in settings.items() for word in ("-S", f"{key}={value}")]
        return ["rewardsmith", "run", "--out", "out", *words], Workspace.of_run(project / "out")
    api.init(project, rounds=settings["search.rounds"])
    YAML().dump(settings, project / "params.yaml")
    return ["dvc", "repro"], Workspace.of_project(project)


def progress(project):
    """Finished files: all but the settings, which each start writes again."""
    patterns = (".rewardsmith/[rt]*/*.json", "out*/rounds/*/*/record.json", "[or]*/*.*", "mlartifacts/*")
    return {path for pattern in patterns for path in project.glob(pattern) if not path.name.startswith(".")}


def stage_of(files):
    places = [(stage, round) for round in (1, 2) for stage in STAGES]
    return next((stage for stage, round in places if not files.record_file(stage, round).exists()), "report")


def kill_until_finished(project, settings, dvc, kills):
    """Each kill comes up to a second after one of the next few files is finished."""
    command, files = prepare(project, settings, dvc)
    trainings = {}
    while True:
        with (project / "log").open("w") as log:
            search = subprocess.Popen(command, cwd=project, stdout=log, stderr=log, start_new_session=True)
        due, how = len(progress(project)) + rng.randint(0, 4), rng.choice(list(KILLS))
        while search.poll() is None and (counts["kills"] >= kills or len(progress(project)) < due):
            time.sleep(0.05)
        time.sleep(rng.random())
        if killed := search.poll() is None:
            KILLS[how](search.pid)
        if killed := search.wait() != 0 and killed:
            counts.update(["kills", f"kills by {how}", f"kills in {stage_of(files)}"])
            counts["kills under DVC"] += dvc
        counts["processes left"] += processes_left()
        if (lock := project / ".dvc/tmp/rwlock").exists() and not lock.stat().st_size:
            counts["kills that left DVC's lock empty, to be deleted by hand"] += 1
            lock.unlink()
        for path in project.glob(".rewardsmith/trainings/*.json"):
            counts["finished trainings repeated"] += trainings.get(path, made := path.stat().st_mtime_ns) != made
            trainings[path] = made
        if not killed:
            assert search.returncode == 0, (project / "log").read_text()
            return outcome(files)


def retry_until_finished(project, settings):
    with chdir(project):
        while True:
            with suppress(SetupError):
                api.run("out", settings | {"requests.timeout_s": 3, "requests.retries": 2}, report=False, track=False)
                return outcome(Workspace.of_run(project / "out"))


def main(kills=50, faulty_replies=200):
    # Orphans become this process's children, so that none goes uncounted.
    set_child_subreaper = 36
    ctypes.CDLL(None).prctl(set_child_subreaper, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on "ignore"
    for name in [name for name in os.environ if name.startswith(("REWARDSMITH_", "MLFLOW_", "DVC_", "OPENAI_"))]:
        del os.environ[name]
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = Script()
    with tempfile.TemporaryDirectory() as folder, ModelServer(script) as server:
        settings, root = TINY | served(server) | {"verify.repair": "trace"}, Path(folder)
        script.start(root / "unbroken")
        unbroken = kill_until_finished(root / "unbroken", settings, dvc=False, kills=0)
        searches = 0
        while counts["kills"] < kills:
            searches += 1
            script.start(project := root / str(searches))
            compare(kill_until_finished(project, settings, searches % 3 == 2, kills), unbroken)
            print(dict(counts), file=sys.stderr, flush=True)
        counts["calls in flight at a kill, sent again"] = counts.pop("answered calls sent again", 0)
        while counts["faulty replies"] < faulty_replies:
            searches += 1
            script.start(project := root / str(searches), fault_share=0.85)
            # Only the replies are at stake here, so the trainings are copied.
            shutil.copytree(root / "unbroken/.rewardsmith", project / ".rewardsmith")
            shutil.rmtree(project / ".rewardsmith/replies")
            compare(retry_until_finished(project, settings), unbroken)
        counts["saved calls repeated"] += counts.pop("answered calls sent again", 0)
    print("\n".join(f"{name}: {count}" for name, count in sorted((dict(counts) | {"searches": searches}).items())))
    sys.exit(any(counts[name] for name in HARMS))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
