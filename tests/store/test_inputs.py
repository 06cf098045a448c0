"""A task's fingerprint changes whenever something that it reads does, however and whenever it reads that."""

import hashlib
import os
import shutil
import sqlite3
import subprocess
import sys
from base64 import urlsafe_b64encode
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sliding import FROM_FILE, SLIDER, slider

from rewardsmith.errors import InputError
from rewardsmith.tasks.loading.catalog import TaskChanged, has_changed, load_task, require, task_ref
from rewardsmith.tasks.loading.inputs import OUTSIDE_VERSION, package_digest
from rewardsmith.tasks.loading.pinning import pin_task_sources
from rewardsmith.tasks.sim.start import make_simulator

STEP = "    def step(self, action):\n"
PLACES = {
    "import": ("GAIN = 0.05\n", "GAIN = 0.05\n{}\n"),
    "constructor": (STEP, "    def __init__(self):\n        {}\n\n" + STEP),
    "tenth step": (
        STEP,
        STEP + "        self.steps = getattr(self, 'steps', 0) + 1\n        if self.steps == 10:\n            {}\n",
    ),
}


@pytest.fixture(autouse=True)
def _own_cache(lone_project):
    pass


def reading(code, place="import", path="rail_task.py"):
    old, new = PLACES[place]
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(SLIDER.replace(old, new.replace("{}", code)))
    return path


def used(name):
    """The fingerprint under which one command would store an episode."""
    with pin_task_sources():
        ref = task_ref(name)
        with closing(make_simulator(load_task(name))) as sim:
            sim.reset(0)
            for _ in range(12):
                sim.step(np.zeros(1))
        require(ref)
        return ref.fingerprint


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def follows(name, change):
    """Whether the fingerprint stays while nothing changes, and then moves, and stays again."""
    before = used(name)
    assert used(name) == before
    change()
    after = used(name)
    assert used(name) == after
    return after != before


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("code", "file"),
    [
        ("open('data/a.txt').close()", "data/a.txt"),
        ("np.loadtxt(f'{Path(__file__).parent}/data/{chr(97)}.txt')", "data/a.txt"),
        ("os.path.exists('override.json')", "override.json"),
        ("Path('override.json').is_file()", "override.json"),
        ("os.listdir('data')", "data/b.txt"),
        ("list(Path('data').glob('*.txt'))", "data/b.txt"),
        ("__import__('glob').glob('data/*.txt')", "data/b.txt"),
        ("__import__('ctypes').CDLL(None).access('data/a.txt'.encode(), 0)", "data/a.txt"),
    ],
)
def test_a_file_counts(place, code, file):
    write("data/a.txt", "1")
    assert follows(reading(code, place), lambda: write(file, "2"))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("code", ["os.getenv('TEMP')", "'TEMP' in os.environ", "os.environ.setdefault('TEMP', '1')"])
def test_a_variable_counts_and_its_value_is_never_stored(monkeypatch, place, code):
    monkeypatch.setenv("TEMP", "first-secret")
    assert follows(reading(code, place), lambda: monkeypatch.setenv("TEMP", "second-secret"))
    assert not any(b"secret" in path.read_bytes() for path in Path("cache").rglob("*.json"))


@pytest.mark.parametrize("journal", ["delete", "wal"])
@pytest.mark.parametrize(
    "address", ["'my gains.db'", "'file:my%20gains.db?mode=ro'", "Path.cwd().as_uri() + '/my%20gains.db'"]
)
def test_a_database_counts_with_changes_that_are_still_in_its_log(journal, address):
    name = reading(f"__import__('sqlite3').connect({address}, uri=True).execute('select * from gains')", "constructor")
    with closing(sqlite3.connect("my gains.db")) as database:
        database.executescript(f"pragma journal_mode={journal}; create table gains(value)")
        assert follows(name, lambda: database.executescript("insert into gains values (2)"))


@pytest.mark.parametrize("code", ["os.readlink('current')", "Path('current').resolve()"])
def test_the_target_of_a_link_counts(code):
    Path("current").symlink_to("first")
    Path("next").symlink_to("second")
    assert follows(reading(code, "tenth step"), lambda: Path("next").replace("current"))


def test_a_copy_of_all_variables_counts_without_those_of_the_terminal(monkeypatch):
    name = reading("dict(os.environ)")
    assert follows(name, lambda: monkeypatch.setenv("SIM_GAIN", "2"))
    assert not follows(name, lambda: monkeypatch.setenv("SHLVL", "17"))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("file", ["far_away.py", "further.py", "loose/deep.py", "gain.txt"])
def test_what_a_module_on_the_path_imports_or_reads_counts(project, monkeypatch, place, file):
    write("lib/far_away.py", "import further\nfrom loose import deep\n")
    write("lib/further.py", "open(__file__.replace('further.py', 'gain.txt')).close()\n")
    write("lib/loose/deep.py", "")
    write("lib/gain.txt", "")
    monkeypatch.syspath_prepend(project / "lib")
    name = reading("import far_away", place)
    assert follows(name, lambda: write(f"lib/{file}", Path("lib", file).read_text() + "EDITED = 1\n"))
    if file.endswith(".py"):
        assert sys.modules[file.removesuffix(".py").replace("/", ".")].EDITED


@pytest.mark.parametrize("file", ["arm.xml", "parts/body.xml", "meshes/tip.obj"])
def test_a_mujoco_model_counts_with_its_includes_and_meshes(file):
    write("robot/arm.xml", '<mujoco><compiler meshdir="meshes"/><include file="parts/body.xml"/></mujoco>')
    body = '<asset><mesh name="tip" file="tip.obj"/></asset><worldbody><geom type="mesh" mesh="tip"/></worldbody>'
    write("robot/parts/body.xml", f"<mujoco>{body}</mujoco>")
    write("robot/meshes/tip.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
    name = reading("import mujoco; mujoco.MjModel.from_xml_path(f'robot/{chr(97)}rm.xml')", "constructor")
    assert follows(name, lambda: write(f"robot/{file}", Path("robot", file).read_text() + "\n"))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "code",
    [
        "print(1, file=open('steps.log', 'a'))",
        "os.path.exists('logs') or os.mkdir('logs'); (Path('logs') / f'{os.urandom(4).hex()}.txt').write_text('')",
        "p = Path(__import__('tempfile').mkdtemp(dir='.'), 'a.xml'); p.write_text(os.urandom(4).hex()); p.read_text()",
        "list(Path().glob('*.csv'))",
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore::ResourceWarning")
def test_what_the_task_writes_or_never_reads_does_not_count(monkeypatch, place, code):
    def change():
        write("notes.txt", "mine")
        write(name, "# A remark.\n" + Path(name).read_text())
        monkeypatch.setenv("UNREAD", "1")

    write("steps.log", "")
    name = reading(code, place)
    assert not follows(name, change)


def test_twin_folders_differ_only_if_their_data_does():
    for place in PLACES:
        found = []
        for folder, gain in (("a", "0.05"), ("b", "0"), ("c", "0.05")):
            write(f"{folder}/gain.txt", gain)
            found.append(used(reading(FROM_FILE, place, f"{folder}/rail_task.py")))
        assert found[0] == found[2] != found[1]


def test_data_that_is_read_early_gives_one_fingerprint_whatever_the_cache_has_seen():
    name = reading(FROM_FILE, "constructor")
    for gain in ("1", "2"):
        write("gain.txt", gain)
        fingerprint = used(name)
    shutil.rmtree("cache", ignore_errors=True)
    assert used(name) == fingerprint


def test_a_task_that_starts_a_program_is_computed_again_unless_the_user_vouches(monkeypatch, caplog):
    name = reading("os.system('true')", "constructor")
    assert used(name) != used(name) and OUTSIDE_VERSION in caplog.text
    monkeypatch.setenv(OUTSIDE_VERSION, "1")
    assert follows(name, lambda: monkeypatch.setenv(OUTSIDE_VERSION, "2"))


def test_a_task_that_loads_its_own_compiled_code_is_computed_again(caplog):
    shutil.copy(np.random.bit_generator.__file__, "simulator.so")
    name = reading("__import__('ctypes').CDLL('./simulator.so')", "constructor")
    assert used(name) != used(name) and "runs compiled code of its own" in caplog.text


def test_a_local_module_that_an_installed_one_hides_is_refused_unless_they_are_equal(project, monkeypatch):
    for folder in ("site", "robot"):
        write(f"{folder}/rail_physics/__init__.py", "")
        write(f"{folder}/rail_physics/motor.py", "GAIN = 1\n")
    monkeypatch.syspath_prepend(project / "site")
    name = reading("import rail_physics", path="robot/rail_task.py")
    used(name)
    write("robot/rail_physics/motor.py", "GAIN = 2\n")
    with pytest.raises(InputError, match=r"robot/rail_physics/__init__.py or the installed .*site/rail_physics"):
        used(name)


@pytest.mark.parametrize("place", PLACES)
def test_a_change_within_a_command_is_refused_by_name(place):
    write("gain.txt", "1")
    name = reading(FROM_FILE, place)
    before = used(name)
    with pin_task_sources():
        ref = task_ref(name)
        write("gain.txt", "2")
        with pytest.raises(TaskChanged, match=r"changed while it was in use: gain\.txt"):
            require(ref)
    write("gain.txt", "1")
    assert used(name) == before


@pytest.mark.parametrize("own", ["class Task(dict): pass", "from collections import OrderedDict as Task"])
def test_the_goal_of_a_users_own_task_class_is_no_wording(own):
    refs = set()
    for goal in (0.9, 50):
        write("own.py", f"{own}\nOWN = Task(goal={goal})\n{SLIDER}")
        refs.add(task_ref("own.py"))
    assert len(refs) == 2


def test_a_command_keeps_the_task_that_it_began_with():
    with pin_task_sources():
        before = task_ref(slider())
        assert task_ref(slider("0.0")) == before
        require(before)
    assert has_changed(before)


def test_an_installed_package_counts_by_its_version_and_its_edits(project, monkeypatch):
    empty = "sha256=" + urlsafe_b64encode(hashlib.sha256().digest()).decode().rstrip("=")
    for name in ("arm/__init__.py", "arm/model.xml"):
        write(f"site-packages/{name}", "")
    write("site-packages/robot_arm-1.0.dist-info/RECORD", f"arm/__init__.py,{empty},0\narm/model.xml,{empty},0\n")
    monkeypatch.syspath_prepend(project / "site-packages")
    installed = package_digest("arm")
    os.utime("site-packages/arm/model.xml")
    assert package_digest("arm") == installed
    write("site-packages/arm/model.xml", "<mujoco/>")
    edited = package_digest("arm")
    Path("site-packages/robot_arm-1.0.dist-info").rename("site-packages/robot_arm-1.1.dist-info")
    assert len({installed, edited, package_digest("arm")}) == 3


@pytest.mark.slow
@pytest.mark.parametrize("place", ["constructor", "tenth step"])
def test_what_another_interpreter_reads_counts(monkeypatch, place):
    write("gain.txt", "1")
    name = reading(f"{FROM_FILE}, os.getenv('DRAG')", place)
    write(name, Path(name).read_text().replace("max_steps=16", f"max_steps=16, python={sys.executable!r}"))
    assert follows(name, lambda: write("gain.txt", "2"))
    assert follows(name, lambda: monkeypatch.setenv("DRAG", "1"))


@pytest.mark.slow
def test_a_plug_in_counts_with_what_it_reads(project, monkeypatch):
    write("site/tuned/__init__.py", "from .rates import RATE\n\nclass Learner:\n    pass\n")
    write("site/tuned/rates.py", "from pathlib import Path\n\nRATE = Path('rate.txt').read_text()\n")
    write("site/tuned-1.0.dist-info/METADATA", "Name: tuned\nVersion: 1.0\n")
    write("site/tuned-1.0.dist-info/entry_points.txt", "[rewardsmith.learners]\ntuned = tuned:Learner\n")
    write("rate.txt", "1")
    code = "from rewardsmith.train.keys import learner_digest; from rewardsmith.tasks.loading import catalog, pinning\n"
    code += "with pinning.pin_task_sources(): print(learner_digest('tuned')); "
    code += "catalog.require(catalog.task_ref('mujoco/ant'))"
    monkeypatch.setenv("PYTHONPATH", "site")

    def key():
        return subprocess.check_output([sys.executable, "-c", code])

    keys = [key(), key()]
    for file in ("rate.txt", "site/tuned/rates.py"):
        write(file, Path(file).read_text() + "0\n")
        keys.append(key())
    assert keys[0] == keys[1] and len(set(keys)) == 3
