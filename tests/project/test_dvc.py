"""Real DVC, in a project made by a wheel that is installed outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from model_server import ModelServer
from ruamel.yaml import YAML
from tiny import TINY, judged, scripted, served

from rewardsmith import api
from rewardsmith.errors import InputError
from rewardsmith.project.scaffold import TEMPLATE
from rewardsmith.records.base import Stored
from rewardsmith.records.plans import Skipped
from rewardsmith.store.files import read_record, write_record
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace

ROOT = Path(__file__).parents[2]
IDENTITY = {f"GIT_{who}_{what}": "test@example.org" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    python = [sys.executable, "-m"]
    subprocess.run([*python, "build", "--wheel", "--no-isolation", "-o", folder, ROOT], check=True, capture_output=True)
    [wheel] = folder.glob("*.whl")
    subprocess.run(
        [*python, "pip", "install", "--no-deps", "--no-index", "--target", folder / "site", wheel], check=True
    )
    return folder / "site"


class Project:
    def __init__(self, folder, site):
        self.folder = folder
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = os.environ | IDENTITY | {"PATH": path, "PYTHONPATH": str(site)}
        folder.mkdir()
        assert str(site) in self("python", "-c", "import rewardsmith; print(rewardsmith.__file__)")
        self("rewardsmith", "init", ".", "--rounds", "2")

    def __call__(self, *command, ok=True):
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, check=False)
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return done.stdout + done.stderr * (not ok)

    def set(self, settings):
        params = YAML().load(self.folder / "params.yaml")
        for key, value in settings.items():
            section, _, name = key.rpartition(".")
            (params.setdefault(section, {}) if section else params)[name] = value
        YAML().dump(params, self.folder / "params.yaml")

    def repro(self):
        return re.findall(r"Running stage '(.*)'", self("dvc", "repro"))

    def summary(self):
        return json.loads((self.folder / "reports/summary.json").read_text())


def round_of(n):
    return [f"{stage}@{n}" for stage in STAGES]


@pytest.mark.slow
def test_a_projects_life(project, installed):
    dvc = Project(project / "my prøject", installed)
    task = dvc.folder / "tasks/mountain_car.py"
    task.write_text(task.read_text().replace("    success=", "    max_steps=100,\n    success="))
    settings = TINY | {"task": "tasks/mountain_car.py", "search.rounds": 1, "report.baselines": True}
    dvc.set(settings)
    assert dvc.repro() == ["configure", *round_of(1), *round_of(2), "report"]
    assert dvc.repro() == ["configure"]
    assert (dvc.folder / "mlflow.db").exists()
    assert "confirmed_mean" in dvc("dvc", "metrics", "show")
    dvc("dvc", "plots", "show")
    assert "reference" in (dvc.folder / "dvc_plots/index.html").read_text()

    task.write_text("# A remark changes nothing.\n" + task.read_text())
    assert dvc.repro() == ["configure"]

    dvc.set({"search.rounds": 3})
    assert "rewardsmith init . --rounds 3" in dvc("dvc", "repro", ok=False)
    dvc.set({"search.rounds": 2})
    assert dvc.repro() == ["configure", *round_of(2), "report"]

    dvc.env["REWARDSMITH_CACHE"], shared = str(project / "empty"), dvc.env["REWARDSMITH_CACHE"]
    words = [word for key, value in (settings | {"search.rounds": 2}).items() for word in ("-S", f"{key}={value}")]
    assert json.loads(dvc("rewardsmith", "run", "--out", "../plain", "--json", *words)) == dvc.summary()
    dvc.env["REWARDSMITH_CACHE"] = shared

    dvc.folder = dvc.folder.rename(project / "my project")  # DVC's --temp fails where a path is not ASCII.
    task = dvc.folder / "tasks/mountain_car.py"
    (dvc.folder / "mlflow.db").unlink()  # It points to the old folder.
    dvc("git", "add", "-A")
    dvc("git", "commit", "-m", "Start")
    dvc("dvc", "exp", "run", "--temp", "-n", "longer", "-S", "report.episodes=3")
    assert dvc.summary()["settings"]["report.episodes"] == 2
    [_, row] = [
        line for line in dvc("dvc", "exp", "show", "--csv").splitlines() if "longer" in line or "confirmed_mean" in line
    ]
    assert "2048" in row
    search = "mlflow.search_runs(search_all_experiments=True).to_csv()"
    assert "longer" in dvc(
        "python", "-c", f"import mlflow; mlflow.set_tracking_uri('sqlite:///mlflow.db'); print({search})"
    )

    task.write_text(task.read_text().replace("max_steps=100", "max_steps=90"))
    assert "train@1" in dvc.repro()


@pytest.mark.slow
def test_a_judged_preset_on_a_tree_runs_through_dvc(project, installed):
    dvc = Project(project / "p", installed)
    with ModelServer(scripted) as server:
        settings = TINY | served(server) | judged(server) | {"select.strategy": "tree", "select.final": "best"}
        dvc.set(settings)
        dvc("git", "add", "-A")
        dvc("git", "commit", "-m", "Start")
        dvc("dvc", "exp", "run", "-S", "method=era-u")
        asked = len(server.requests)
        plain = api.run("plain", settings | {"method": "era-u"}, report=False, track=False)
        assert len(server.requests) == asked == plain.cost.model_calls
    assert plain.model_dump(mode="json") == dvc.summary()


def test_this_repository_is_the_project_that_init_makes():
    for name in ("dvc.yaml", "params.yaml", *(f"stages/{path.name}" for path in (TEMPLATE / "stages").glob("*.py"))):
        assert (ROOT / name).read_text() == (TEMPLATE / name).read_text(), name


@pytest.mark.slow
def test_an_idle_stage_needs_no_python(tmp_path):
    files = Workspace.of_project(tmp_path)
    write_record(files.plan_file("train", 4), Skipped())
    write_record(files.plan_file("train", 3), Stored())
    idle = [subprocess.run(["sh", TEMPLATE / "stages/idle.sh", "train", n], cwd=tmp_path).returncode for n in "34"]
    assert idle == [1, 0]
    assert read_record(files.record_file("train", 4), Skipped)


@pytest.mark.slow
def test_dvc_does_not_take_the_template_for_a_pipeline_of_this_repository(project):
    for name in (".dvcignore", "dvc.yaml", "params.yaml"):
        shutil.copy(ROOT / name, project)
    shutil.copytree(TEMPLATE, project / "src/rewardsmith/project/template")
    dvc = [sys.executable, "-m", "dvc"]
    subprocess.run([*dvc, "init", "-q", "--no-scm"], cwd=project, check=True)
    stages = subprocess.check_output([*dvc, "stage", "list", "--all", "--name-only"], cwd=project, text=True)
    assert [name for name in stages.split() if name.endswith("report")] == ["report"]


def test_run_and_dvc_agree_on_each_stages_inputs():
    stages = YAML().load(TEMPLATE / "dvc.yaml")["stages"]
    for stage in STAGES:
        listed = [dep.replace("${key}", "2").replace("${item}", "1") for dep in stages[stage]["do"]["deps"][1:]]
        assert listed == [path.as_posix() for path in Workspace.of_project(Path()).inputs(stage, 2)]


@pytest.mark.slow
def test_init_keeps_what_is_there(project):
    api.init("p")
    config = subprocess.check_output([sys.executable, "-m", "dvc", "config", "--project", "--list"], cwd="p", text=True)
    assert config.split() == ["core.analytics=false", "core.check_update=false"]
    (project / "p/params.yaml").write_text("seed: 5\n")
    assert api.init("p", rounds=12) == [Path("p/dvc.yaml")]
    assert (project / "p/params.yaml").read_text() == "seed: 5\n"
    assert YAML().load(project / "p/dvc.yaml")["vars"][1]["previous"]["12"] == 11

    (project / "other").mkdir()
    (project / "other/dvc.yaml").write_text("stages: {}\n")
    with pytest.raises(InputError, match="left as it is"):
        api.init("other")


@pytest.mark.parametrize(
    "name", ["outputs/settings/data.csv", "reports/winner/a", "reports/index.html", "stages/train.py"]
)
def test_init_refuses_where_the_pipeline_would_take_the_users_file(project, name):
    Path(name).parent.mkdir(parents=True)
    Path(name).write_text("mine")
    with pytest.raises(InputError, match=r"would replace it|belongs to something else"):
        api.init(".")
    assert [path for path in project.rglob("*") if path.is_file()] == [project / name]


def test_init_adds_its_lines_to_a_gitignore_and_an_empty_params_file_is_refused(project):
    Path(".dvc").mkdir()
    Path(".gitignore").write_bytes(b"caf\xe9\r\n/outputs/")
    assert Path(".gitignore") in api.init(".")
    lines = Path(".gitignore").read_bytes().split(b"\r\n")
    assert lines[:2] == [b"caf\xe9", b"/outputs/"] and b"/mlflow.db" in lines and len(set(lines)) == len(lines)

    Path("params.yaml").write_text("# Nothing yet.\n")
    done = subprocess.run([sys.executable, "stages/configure.py", "5"], capture_output=True, text=True, check=False)
    assert done.returncode == 2 and "params.yaml is empty" in done.stderr
