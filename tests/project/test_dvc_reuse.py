"""What real DVC runs again, and what it must not pay for again."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from model_server import Fault, ModelServer
from ruamel.yaml import YAML
from sliding import FROM_FILE, SMALL, never_the_same, slider
from tiny import TINY, served

import rewardsmith
from rewardsmith import api
from rewardsmith.errors import InputError
from rewardsmith.project.scaffold import TEMPLATE, upgrade_pipeline


def dvc(*words, ok=True):
    done = subprocess.run([sys.executable, "-m", "dvc", *words], capture_output=True, text=True, check=False)
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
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

        (copy / "__pycache__/later.pyc").write_text("")
        assert "Running stage 'generate@1'" not in dvc("repro", "generate@1")
        with (copy / "generate/prompts/rules.md").open("a") as rules:
            rules.write("\nBe brief.\n")
        (copy / "methods/optimal_reward_search/grid.py").rename(copy / "generate/moved.py")
        late = subprocess.run([sys.executable, "stages/generate.py", "1"], capture_output=True, text=True, check=False)
        assert "prompts of `generate` changed" in late.stderr
        dvc("repro", "generate@1")
        assert "Be brief." in server.requests[1]["messages"][0]["content"]


@pytest.fixture
def pipeline(project, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("REWARDSMITH_CACHE")
    api.init(".", rounds=1)
    YAML().dump(TINY | SMALL, Path("params.yaml"))


@pytest.mark.slow
def test_a_changed_data_file_variable_or_package_changes_the_plans(pipeline, project, monkeypatch):
    path = Path(slider("1; import arm"))
    path.write_text(path.read_text().replace("+= GAIN", f"+= {FROM_FILE} * float(os.getenv('SCALE', 1))"))
    Path("gain.txt").write_text("0.05")
    (release := project / "site-packages/arm-1.0.dist-info").mkdir(parents=True)
    (release / "RECORD").write_text("arm.py,,\n")
    (release.parent / "arm.py").write_text("")
    monkeypatch.setenv("PYTHONPATH", str(release.parent))

    def plan():
        dvc("repro", "configure")
        return Path("outputs/settings/1/train.json").read_bytes()

    plans = [plan(), plan()]
    Path("gain.txt").write_text("0")
    plans.append(plan())
    monkeypatch.setenv("SCALE", "2")
    plans.append(plan())
    release.rename(release.with_name("arm-1.1.dist-info"))
    plans.append(plan())
    assert plans[0] == plans[1] and len(set(plans)) == 4


@pytest.mark.slow
def test_dvc_restores_no_result_once_the_record_of_what_it_read_is_lost(pipeline):
    path = Path(slider())
    # Nothing names the file before the first step, so the task's fingerprint cannot know of it.
    path.write_text(path.read_text().replace("+= GAIN", "+= float(open(f'{chr(103)}ain.txt').read())"))
    records = []
    for gain in ("0.05", "0"):
        Path("gain.txt").write_text(gain)
        dvc("repro", "train@1")
        records.append(json.loads(Path("outputs/rounds/1/train/record.json").read_text())["results"])
        if gain != "0":
            assert "Running stage 'train@1'" not in dvc("repro", "train@1")
        shutil.rmtree("outputs")
        shutil.rmtree(".rewardsmith")
    assert records[0] != records[1]


@pytest.mark.slow
def test_a_repro_that_fails_keeps_the_finished_search(pipeline):
    slider()
    dvc("repro")
    kept = {path: path.read_bytes() for path in (*Path("reports").glob("*.*"), Path("outputs/settings/report.json"))}
    with ModelServer(lambda _: Fault(401)) as server:
        YAML().dump(TINY | SMALL | served(server), Path("params.yaml"))
        assert "Running stage 'generate@1'" in dvc("repro", ok=False)
    assert {path: path.read_bytes() for path in kept} == kept
    assert api.export(".")


def test_the_pipeline_of_an_earlier_release_is_brought_up_to_date(project):
    today = (TEMPLATE / "dvc.yaml").read_text()
    earlier = re.sub(
        r"(?m)^ +(always_changed:|- outputs/inputs.json|# They persist).*\n|: \{persist: true\}", "", today
    )
    earlier = earlier.replace("0/select\n", "0/select\n      - outputs/inputs: {cache: false}\n")
    earlier = earlier.replace("metrics:\n      - reports/metrics.json", "metrics: [reports/metrics.json]")
    Path("dvc.yaml").write_text(earlier)
    assert upgrade_pipeline(project) and Path("dvc.yaml").read_text() == today and not upgrade_pipeline(project)
    Path("dvc.yaml").write_text(earlier.replace("reports/curves.csv\n", "reports/mine.csv\n", 1))
    with pytest.raises(InputError, match="`report` has been edited"):
        upgrade_pipeline(project)
