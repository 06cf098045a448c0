"""The commands, as a user types them."""

import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from tiny import BROKEN, TASK, reward

from rewardsmith import cli

ROOT = Path(__file__).parents[2]


def rewardsmith(*words, status=0):
    done = subprocess.run([sys.executable, "-m", "rewardsmith", *words], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def as_json(*words, status=0):
    return json.loads(rewardsmith(*words, "--json", status=status).stdout)


@pytest.mark.parametrize("start", [cli.main, lambda: cli.stage("configure")], ids=["command", "stage"])
def test_windows_is_pointed_to_wsl_before_any_work(project, monkeypatch, capsys, start):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="2"):
        patch.setattr(sys, "platform", "win32")
        patch.setattr(sys, "path", list(sys.path))
        start()
    assert "WSL" in capsys.readouterr().err
    assert list(project.iterdir()) == []


@pytest.mark.slow
def test_the_lists(project):
    suites = Counter(row["name"].partition("/")[0] for row in as_json("tasks"))
    assert (suites["metaworld"], suites["mujoco"], suites["minigrid"]) == (50, 8, 3)
    assert {"eureka", "era-u", "limen"} <= {row["name"] for row in as_json("methods")}
    assert rewardsmith("methods", "diff", "era-u", "era-s").stdout == "evaluate.fitness: subtasks -> task\n"


@pytest.mark.slow
def test_verify_train_and_distance(project):
    (project / "good.py").write_text(reward(5))
    (project / "bad.md").write_text(BROKEN)
    good, bad = as_json("verify", "good.py", "bad.md", "--task", TASK, status=1)
    assert (good["ok"], bad["file"], bad["ok"], bad["cause"]) == (True, "bad.md", False, "error")
    trained = as_json("train", "good.py", "--task", TASK, "--steps", "1e3", "--seed", "1", "--episodes", "2")
    assert trained["env_steps"] == 1000
    assert 0 <= trained["score"] <= 1
    assert trained["train_seconds"] > 0
    assert as_json("distance", "good.py", "good.py", "--task", TASK) == {"epic": 0}
    assert "no_such_field" in rewardsmith("train", "bad.md", "--task", TASK, status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "nearest"),
    [
        ("search.candidate=2", "search.candidates"),
        ("task=metaworld/window_opn", "metaworld/window-open"),
        ("method=eurek", "eureka"),
    ],
)
def test_a_misspelling_is_refused_before_any_work(project, setting, nearest):
    assert f"'{nearest}'" in rewardsmith("run", "--out", "out", "-S", setting, status=2).stderr
    assert list(project.iterdir()) == []


@pytest.mark.slow
def test_the_tutorial(project):
    """Runs the page's own commands and script."""
    page = (ROOT / "docs/tutorial.md").read_text()
    new, run, export = (shlex.split(line)[1:] for line in re.findall(r"```sh\n(.*?)\n```", page))
    rewardsmith(*new)
    rewardsmith(*run)
    rewardsmith(*export)
    summary = json.loads((project / "runs/ball/summary.json").read_text())
    assert (summary["model"], summary["success_at"]) == (None, "last")
    assert summary["winner"]["confirmed"]["mean"] >= 0.5
    assert "<video" in (project / "runs/ball/index.html").read_text()
    [usage] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    blocked = "import sys; sys.modules['rewardsmith'] = None\n"
    used = subprocess.run([sys.executable, "-c", blocked + usage], capture_output=True, text=True, check=True)
    assert float(used.stdout.split()[-1]) >= 0.8


@pytest.mark.slow
def test_the_tutorial_on_limits(project):
    """Runs the page's own task and commands, on too few steps to meet the limits."""
    page = (ROOT / "docs/limits.md").read_text()
    [task] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert task in (ROOT / "README.md").read_text()
    (project / "cheetah.py").write_text(task)
    check, run, export = (shlex.split(line)[1:] for line in re.findall(r"```sh\n(.*?)\n```", page))
    assert "An idle policy scores 0, and a random one 0." in rewardsmith(*check).stdout
    rewardsmith(*run, "-S", "train.max_steps=1600", "-S", "report.episodes=2", "-S", "report.video=false")
    rewardsmith(*export)
    summary = json.loads((project / "runs/cheetah/summary.json").read_text())
    assert list(summary["winner"]["confirmed"]["requirements"]) == ["speed_error", "lean", "action_rate"]
    assert "def adjust_weights" in (project / "export/reward_1.py").read_text()
