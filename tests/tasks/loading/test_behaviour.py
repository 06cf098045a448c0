"""A task's fingerprint changes whenever its behaviour does, whatever changed it."""

import os
import time
from pathlib import Path

import pytest
from sliding import FROM_FILE, SLIDER, slider

from rewardsmith.tasks.loading.catalog import TaskChanged, has_changed, require, task_ref, watched_files
from rewardsmith.tasks.loading.edits import edited_files
from rewardsmith.tasks.loading.steady import steady


def ref_now(name):
    with steady():
        return task_ref(name)


def test_twin_folders_differ_only_if_their_data_does(project):
    refs = []
    for folder, gain in (("a", "0.05"), ("b", "0"), ("c", "0.050")):
        name = slider(FROM_FILE, path=f"{folder}/rail_task.py")
        Path(folder, "gain.txt").write_text(gain)
        refs.append(ref_now(name).fingerprint)
    assert refs[0] == refs[2] != refs[1]
    assert project / "c/gain.txt" in watched_files(name)


@pytest.mark.parametrize("number", ["gain", "near"])
def test_a_variable_counts_even_where_random_steps_do_not_show_it(project, monkeypatch, number):
    name = slider(**{number: 'float(os.environ["NUMBER"])'})
    monkeypatch.setenv("NUMBER", "1e-5")
    before = ref_now(name)
    assert ref_now(name) == before
    monkeypatch.setenv("NUMBER", "2e-5")
    assert ref_now(name).fingerprint != before.fingerprint
    with pytest.raises(TaskChanged, match="changed while it was in use"):
        require(before)
    monkeypatch.setenv("NUMBER", "1e-5")
    require(before)


def test_a_module_on_the_path_counts(project, monkeypatch):
    module = Path("elsewhere/far_away.py")
    module.parent.mkdir()
    module.write_text("GAIN = 0.05\n")
    monkeypatch.syspath_prepend(project / "elsewhere")
    name = slider("0.05; from far_away import GAIN")
    before = ref_now(name)
    module.write_text("GAIN = 0.0\n")
    assert ref_now(name) != before


@pytest.mark.parametrize("own", ["class Task(dict): pass", "from collections import OrderedDict as Task"])
def test_the_goal_of_a_users_own_task_class_is_no_wording(project, own):
    refs = set()
    for goal in (0.9, 50):
        Path("own.py").write_text(f"{own}\nOWN = Task(goal={goal})\n{SLIDER}")
        refs.add(ref_now("own.py"))
    assert len(refs) == 2


@pytest.mark.parametrize(("draw", "known"), [("np.random.uniform(", True), ("np.random.default_rng().uniform(", False)])
def test_an_environment_that_ignores_its_seed_keeps_one_fingerprint(project, draw, known):
    Path("own.py").write_text(SLIDER.replace("self.np_random.uniform(", draw))
    ref = ref_now("own.py")
    assert ref_now("own.py") == ref and not has_changed(ref)
    assert (ref.behaviour != "unknown") == known


def test_a_command_keeps_the_task_that_it_began_with(project):
    with steady():
        before = task_ref(slider())
        assert task_ref(slider("0.0")) == before
        require(before)
    assert has_changed(before)


def test_an_installed_package_counts_only_where_it_was_edited(project, monkeypatch):
    site = project / "site-packages"
    for name in ("arm/__init__.py", "arm/model.xml", "arm-1.0.dist-info/RECORD"):
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text("")
    monkeypatch.syspath_prepend(site)
    assert edited_files("arm") == []
    os.utime(site / "arm/model.xml", (time.time() + 3600,) * 2)
    assert edited_files("arm") == [site / "arm/model.xml"]
