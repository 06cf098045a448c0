"""What real DVC runs again, and what it must not pay for again."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from model_server import ModelServer
from ruamel.yaml import YAML
from sliding import FROM_FILE, SMALL, never_the_same, slider
from tiny import TINY, served

import rewardsmith
from rewardsmith import api


def dvc(*words):
    done = subprocess.run([sys.executable, "-m", "dvc", *words], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_clone_keeps_its_replies_and_an_edited_prompt_is_noticed(project, monkeypatch):
    package = Path(rewardsmith.__file__).parent
    copy = shutil.copytree(package, project / "site/rewardsmith")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("REWARDSMITH_CACHE")
    api.init("first", rounds=1)
    monkeypatch.chdir("first")
    slider(FROM_FILE)
    Path("gain.txt").write_text("0.05")
    with ModelServer(never_the_same()) as server:
        settings = TINY | SMALL | served(server)
        YAML().dump(settings, Path("params.yaml"))
        dvc("repro", "generate@1")
        reply = Path("outputs/rounds/1/generate/record.json").read_text()

        # A clone has what git and `dvc pull` bring.
        monkeypatch.chdir(shutil.copytree(".", project / "clone", ignore=shutil.ignore_patterns("outputs", "tmp")))
        shutil.rmtree(".rewardsmith")
        dvc("checkout", "configure", "generate@1")
        YAML().dump(settings | {"caps.model_calls": 9}, Path("params.yaml"))
        assert "Running stage 'generate@1'" in dvc("repro", "generate@1")
        assert (len(server.requests), Path("outputs/rounds/1/generate/record.json").read_text()) == (1, reply)

        assert {"gain.txt", "rail_task.py"} <= {link.resolve().name for link in Path("outputs/inputs").iterdir()}
        (copy / "__pycache__/later.pyc").write_text("")
        assert "up to date" in dvc("status", "configure", "generate@1")
        with (copy / "generate/prompts/rules.md").open("a") as rules:
            rules.write("\nBe brief.\n")
        (copy / "generate/grid.py").rename(copy / "generate/moved.py")
        late = subprocess.run([sys.executable, "stages/generate.py", "1"], capture_output=True, text=True, check=False)
        assert "prompts of `generate` changed" in late.stderr
        dvc("repro", "generate@1")
        assert "Be brief." in server.requests[1]["messages"][0]["content"]
