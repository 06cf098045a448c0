"""Where the commands take their settings from, and which they refuse."""

import pytest
from tiny import TASK

from rewardsmith import api
from rewardsmith.config.files import read_yaml
from rewardsmith.config.resolve import resolve
from rewardsmith.config.values import parse_assignments
from rewardsmith.errors import InputError
from rewardsmith.project.scaffold import TEMPLATE

PARAMS = f"task: {TASK}\nmethod: eureka\nsearch:\n  rounds: 5\n  candidates: 4\ntrain:\n  learner: ppo\n"


@pytest.fixture
def resolved_by_run(project, monkeypatch):
    monkeypatch.setattr("rewardsmith.search.loop.run", lambda out, values, **options: resolve(values))
    return lambda *assignments: api.run("out", parse_assignments(assignments))


def test_run_and_dvc_agree_on_a_new_project_and_on_an_edited_one(project, resolved_by_run):
    without_project = resolved_by_run()
    (project / "dvc.yaml").write_bytes((TEMPLATE / "dvc.yaml").read_bytes())
    (project / "params.yaml").write_bytes((TEMPLATE / "params.yaml").read_bytes())
    assert resolved_by_run() == resolve(read_yaml(project / "params.yaml"))
    assert resolved_by_run().task == without_project.task
    (project / "params.yaml").write_text(PARAMS)
    assert resolved_by_run() == resolve(read_yaml(project / "params.yaml")) != without_project


def test_assignments_override_the_file_and_null_removes_its_value(project, resolved_by_run):
    (project / "params.yaml").write_text(PARAMS)
    settings = resolved_by_run("Search.Rounds=2", "search.candidates=null")
    inherited = resolve({"method": "eureka"}).search.candidates
    assert (settings.task, settings.search.rounds, settings.search.candidates) == (TASK, 2, inherited)


def test_a_mistake_in_the_file_is_named_with_its_line(project, resolved_by_run):
    (project / "params.yaml").write_text(PARAMS.replace("5", "five"))
    with pytest.raises(InputError, match=r"params\.yaml, line 4: search\.rounds cannot be"):
        resolved_by_run()
    (project / "params.yaml").write_text("")
    with pytest.raises(InputError, match=r"params\.yaml is empty"):
        resolved_by_run()


def test_the_parameters_of_another_pipeline_are_not_read(project, resolved_by_run):
    (project / "dvc.yaml").write_text("stages:\n  fit:\n    cmd: python fit.py\n")
    (project / "params.yaml").write_text("seed: 7\ntrain:\n  epochs: 3\n")
    assert resolved_by_run() == resolve()


def test_a_removed_setting_may_stay_in_the_file_as_null():
    assert resolve({"train": {"removed_long_ago": None}}) == resolve()


@pytest.mark.slow
def test_check_and_train_read_the_file_too(project):
    (project / "params.yaml").write_text(f"{PARAMS}  options:\n    num_envs: 1\n  steps: 1000\nworkers: 1\n")
    assert api.check().estimate.env_steps == 5 * 4 * 1000
    assert api.train("sparse", TASK, steps=101, episodes=1).env_steps == 101


@pytest.mark.parametrize(
    "second", ["train.max_steps=2", "Train.Max-Steps=2", "train.max_steps=null", "train={max_steps: 2}"]
)
def test_a_key_given_twice_is_refused(second):
    with pytest.raises(InputError, match=r"(?i)train.max.steps is (given twice|already set)"):
        resolve(parse_assignments(["train.max_steps=1", second]))


def nested_aliases(pattern):
    lines = [f"a{n}: &a{n} {pattern.replace('X', f'*a{n - 1}')}" for n in range(1, 40)]
    return ["a0: &a0 {k: 1}", *lines]


@pytest.mark.parametrize(
    "lines",
    [
        nested_aliases("[X, X, X, X, X, X, X, X, X]"),
        nested_aliases("{<<: [X, X, X], b: X, c: X}"),
        [f"a: &a {'x' * 100_000}", f"b: [{'*a, ' * 100}]"],
        ["a: &a [*a]"],
        [f"a: {'[' * 5000}{']' * 5000}"],
    ],
    ids=["lists", "merges", "long text", "a cycle", "deep"],
)
def test_yaml_that_expands_without_bound_is_refused(tmp_path, lines):
    (tmp_path / "study.yaml").write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"study\.yaml, line \d+: .*(alias|too deeply)"):
        read_yaml(tmp_path / "study.yaml")
    with pytest.raises(InputError, match=r"alias|too deeply"):
        parse_assignments([f"model.options={{{', '.join(lines)}}}"])


def test_ordinary_aliases_work(tmp_path):
    (tmp_path / "params.yaml").write_text("model: &m {name: big, max_tokens: 9}\njudge: {<<: *m, frames: 3}\n")
    assert resolve(read_yaml(tmp_path / "params.yaml")).judge.max_tokens == 9


def test_the_audit_overwrites_no_plot_and_says_so_before_any_work(project):
    (project / "figure.png").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"figure\.png already exists"):
        api.audit("no-such-reward.py", TASK, plot="figure.png")
    assert (project / "figure.png").read_bytes() == b"mine"
