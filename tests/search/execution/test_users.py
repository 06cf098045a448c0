"""Whole searches while their user edits, deletes and copies files."""

import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from model_server import ModelServer
from sliding import FROM_FILE, SMALL, never_the_same, pull, slider
from tiny import TINY, files, prompts, search, served

from rewardsmith import api
from rewardsmith.errors import InputError, NoWinner, SetupError, WaitingForReplies
from rewardsmith.rate.search import Ledger, open_search
from rewardsmith.records.ratings import Rating
from rewardsmith.search.stages import evaluate
from rewardsmith.store import cache
from rewardsmith.store.cache import PACKAGE, Store
from rewardsmith.store.workspace import Workspace, consistent_summary
from rewardsmith.tasks.loading.stored import stored_task


@pytest.fixture(autouse=True)
def _task(lone_project):
    slider()


def moved(out="out"):
    """Whether the slider moved in the episodes on which round 1 was scored."""
    [rollouts] = files(out).measurements(1).rollouts.values()
    return any(episode.states[:, 0].any() for episode in Store.default().get_episodes(rollouts.episodes))


def before_scoring(monkeypatch, act):
    score_all = evaluate.score_all
    monkeypatch.setattr(evaluate, "score_all", lambda *arguments: [act(), score_all(*arguments)][1])


@pytest.mark.slow
def test_a_search_keeps_its_task_when_the_file_is_edited(monkeypatch):
    before_scoring(monkeypatch, lambda: slider("0.0"))
    search("out", SMALL)
    assert moved()
    search("edited", SMALL)
    assert not moved("edited")


@pytest.mark.slow
def test_a_search_stops_before_it_stores_what_other_data_gave(monkeypatch):
    path, gain = Path(slider()), Path("gain.txt")
    path.write_text(path.read_text().replace("+= GAIN", f"+= {FROM_FILE}"))
    gain.write_text("0.05")
    with monkeypatch.context() as patch, pytest.raises(SetupError, match="changed while it was in use"):
        before_scoring(patch, lambda: gain.write_text("0"))
        search("out", SMALL)
    gain.write_text("0.05")
    search("out", SMALL)
    assert moved()


@pytest.mark.slow
def test_a_warm_worker_follows_the_variables_of_each_search(monkeypatch):
    slider('float(os.environ.get("GAIN", 0.05))')
    monkeypatch.setenv("GAIN", "0")
    search("out", SMALL)
    assert not moved()
    monkeypatch.delenv("GAIN")
    search("out", SMALL)
    assert moved()


@pytest.mark.slow
@pytest.mark.parametrize("lost", [["cache"], ["cache", "out/replies"], ["cache", "out/rounds"]])
def test_no_reply_is_bought_twice(lost):
    with ModelServer(never_the_same()) as server:
        first = search("out", SMALL, served(server), search__rounds=2)
        for folder in lost:
            shutil.rmtree(folder)
        again = search("out", SMALL, served(server), search__rounds=2, caps__model_calls=1000)
        assert (len(server.requests), again.candidates) == (2, first.candidates)
        search("out", SMALL, served(server), model__name="another")
        assert len(server.requests) == 3


@pytest.mark.slow
def test_a_comment_in_a_parent_is_shown_to_the_model():
    Path("a.py").write_text(f"# Keep it linear.\n{pull(1)}")
    with ModelServer(never_the_same()) as server:
        search("out", SMALL, served(server), search__rounds=2, search__start_from=["a.py"])
    assert any("# Keep it linear." in text for text in prompts("out", 2)[0])


@pytest.mark.slow
def test_our_own_code_counts_and_no_reply_is_bought_for_it(project, monkeypatch):
    copy = shutil.copytree(PACKAGE, project / "site/rewardsmith")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    with ModelServer(never_the_same()) as server:
        start = "import logging; logging.basicConfig(level='INFO'); from rewardsmith import api"
        code = f"{start}; api.run('out', {TINY | SMALL | served(server)}, report=False, track=False)"

        def log_after_editing(name):
            with (copy / name).open("a") as file:
                file.write("\n# Edited.\n")
            return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr

        assert "steps in" in log_after_editing("py.typed")
        assert "steps in" in log_after_editing("tasks/sim/rollout.py")
        assert len(server.requests) == 1
        log = log_after_editing("generate/model_proposer.py")
        assert "Round 1: asking for 1 reward from the model scripted" in log and "steps in" not in log


def test_every_file_of_ours_is_in_a_digest(project, monkeypatch):
    copy = shutil.copytree(PACKAGE, project / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(cache, "PACKAGE", copy)
    for folder in (copy, *(path for path in copy.iterdir() if path.is_dir())):
        before = {scope: cache.code_digest(scope) for scope in ("simulation", "report")}
        (folder / "added.py").write_text("")
        assert cache.code_digest("report") != before["report"]
        if folder.name in ("copy", "tasks", "rewards", "sandbox", "policies", "train", "records", "config", "search"):
            assert cache.code_digest("simulation") != before["simulation"], folder


@pytest.mark.slow
@pytest.mark.parametrize("lost", [None, "cache"])
def test_a_file_that_only_training_reads_counts(caplog, lost):
    # Only a worker reads it, so nothing that is tried before the training can find it.
    gain = "(float(open(f'{chr(103)}ain.txt').read()) if __import__('multiprocessing').parent_process() else GAIN)"
    path = Path(slider())
    path.write_text(path.read_text().replace("+= GAIN", f"+= {gain}"))
    Path("gain.txt").write_text("0.05")
    search("out", SMALL)
    assert moved()
    with caplog.at_level(logging.INFO, "rewardsmith"):
        search("again", SMALL)
    assert "trained before" in caplog.text and "steps in" not in caplog.text
    Path("gain.txt").write_text("0")
    if lost:
        shutil.rmtree(lost)
    search("out", SMALL)
    assert not moved()


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["lambda obs, push=read(): [push]", "lambda obs: [read()]"])
def test_what_a_trainer_file_reads_counts_even_if_it_trains_with_the_same_actions(project, monkeypatch, policy):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project / "functions"))
    Path("trainer.py").write_text(
        "from pathlib import Path\n"
        "def read():\n"
        "    return float(Path('push.txt').read_text())\n"
        "def train(env, steps, seed):\n"
        "    env.reset(seed=seed)\n"
        "    for _ in range(steps):\n"
        "        if any(env.step([0.0])[2:4]):\n"
        "            env.reset()\n"
        f"    return {policy}\n"
    )
    for push in (1, 0):
        Path("push.txt").write_text(str(push))
        search("out", SMALL, train__learner="trainer.py")
        assert moved() == bool(push)


@pytest.mark.slow
def test_a_search_keeps_its_tasks_source_and_names_what_has_changed(project, monkeypatch):
    text = Path(slider(FROM_FILE, 'float(os.environ.get("NEAR", 0.1))')).read_text()
    Path("gain.txt").write_text("0.05")
    monkeypatch.setenv("NEAR", "0.1")
    search("out", SMALL)
    slider("0.0")
    monkeypatch.chdir("out")
    stored = stored_task(files("."))
    assert stored.sources.files() == [(str(project / SMALL["task"]), text)]
    assert (stored.data_files, stored.variables, stored.changed) == ([project / "gain.txt"], ["NEAR"], [])
    (project / "gain.txt").write_text("1")
    monkeypatch.setenv("NEAR", "1")
    assert stored_task(files(".")).changed == ["gain.txt", "the variable NEAR"]


def results(out="out"):
    paths = (path for path in Path(out).rglob("*") if path.is_file() and "replies" not in path.parts)
    return {path: path.read_bytes() for path in paths}


@pytest.mark.slow
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), SetupError("The server answered 401.")])
def test_a_rerun_that_fails_leaves_the_finished_search_as_it_was(monkeypatch, fault):
    def fail(*_):
        raise fault

    search("out", SMALL)
    before = results()
    for place in ("stages.evaluate.score_all", "finish.finish.round_summaries"):
        with monkeypatch.context() as patch, pytest.raises(type(fault)):
            patch.setattr(f"rewardsmith.search.{place}", fail)
            search("out", SMALL, train__steps=64, search__rounds=2)
        assert results() == before
    assert search("out", SMALL, train__steps=64).settings["train.steps"] == 64
    assert not files().previous.root.exists()


@pytest.mark.slow
def test_a_rerun_that_waits_or_finds_no_winner_leaves_the_last_winner():
    first = search("out", SMALL)
    with pytest.raises(WaitingForReplies):
        search("out", SMALL, model__name="exchange")
    assert consistent_summary(Workspace.finished(Path("out")))[0] == first == files().summary()
    with ModelServer(lambda _: "No code.") as server, pytest.raises(NoWinner):
        search("out", SMALL, served(server))
    assert consistent_summary(files())[0] == first and api.export("out")


def test_the_users_files_in_a_searchs_folder_survive():
    for name in ("stamps.json", "replies/old/mine.txt"):
        (path := Path("theirs", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
        with pytest.raises(InputError, match="would overwrite"):
            search("theirs", SMALL)
        path.unlink()
    Path("theirs").rename("out")

    search("out", SMALL)
    mine = [Path("out/rounds/1/train/notes.txt"), Path("out/winner/tuned.safetensors"), Path("out/winner/talk.mp4")]
    for path in mine:
        path.write_text("mine")
    search("out", SMALL, train__steps=64)
    assert [path.read_text() for path in mine] == ["mine"] * 3

    with pytest.raises(InputError, match=r"reward\.py lies where this search writes"):
        search("out", SMALL, search__start_from=["out/winner/reward.py"])
    edited = Path("out/winner/reward.py")
    for text in (edited.read_text() + "# Mine.\n", "# Mine.\n"):
        edited.write_text(text)
        with pytest.raises(InputError, match=r"reward\.py is not as rewardsmith wrote it"):
            search("out", SMALL)
        assert edited.read_text() == text


def test_a_study_refuses_a_folder_that_only_looks_like_its_own():
    Path("c/searches").mkdir(parents=True)
    for name in ("index.html", "candidates.csv"):
        Path("c", name).write_text("mine")
        with pytest.raises(InputError, match=f"{name} is not from a `compare`"):
            api.compare("c", settings={"tasks": [SMALL["task"]]}, track=False)
        Path("c", name).unlink()


@pytest.mark.slow
def test_ratings_follow_their_episode_and_the_rest_are_reported():
    search("out", SMALL, search__candidates=2)
    for completion, played in enumerate(open_search(Path("out")).played.values(), 1):
        rating = Rating(rater="a", clips=(played.clip,), completion=completion, naturalness=1, confidence=1)
        Ledger.of(files()).save(rating)
    before = [(rated.id, rated.completion) for rated in api.ratings("out").candidates]
    shutil.rmtree("cache")
    search("out", SMALL, search__candidates=2, evaluate__episodes=3)
    after = api.ratings("out")
    assert ([(rated.id, rated.completion) for rated in after.candidates], after.unmatched) == (before, 0)

    clip = open_search(Path("out")).played["r1c1"].clip
    Ledger.of(files()).save(Rating(rater="a", clips=(clip,), completion=5, naturalness=1, confidence=1))
    assert (api.ratings("out").ratings, api.ratings("out").candidates[0].completion) == (2, 5)
    slider("0.04")
    search("out", SMALL, search__candidates=2)
    assert (api.ratings("out").candidates, api.ratings("out").unmatched) == ((), 2)


def test_a_refused_reward_of_the_users_is_named(caplog):
    Path("mine.py").write_text(pull(1).replace(".goal", ".gaol"))
    summary = search("out", SMALL, search__candidates=2, search__start_from=["mine.py"])
    assert "r1c1 (mine.py): refused" in caplog.text
    assert any("mine.py" in note and "gaol" in note for note in summary.notes)
    with pytest.raises(InputError, match="`reference` has no code"):
        search("out", SMALL, search__start_from=["reference"])


def test_another_spelling_of_the_task_resumes(project):
    first = search("out", SMALL)
    for spelling in ("./rail_task.py", str(project / SMALL["task"])):
        assert search("out", SMALL, task=spelling) == first
    with pytest.raises(InputError, match="holds another search"):
        search("out", SMALL, task=slider(path="twin.py"))


@pytest.mark.slow
def test_a_finished_search_is_left_alone_until_something_is_missing():
    settings = TINY | SMALL
    code = f"from rewardsmith import api; import sys; api.run('out', {settings}, track=False); print(*sys.modules)"

    def loaded():
        return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert "matplotlib" in loaded()
    assert not loaded() & {"matplotlib", "mlflow", "torch", "loky"}
    Path("out/index.html").unlink()
    api.run("out", settings, track=False)
    assert json.loads(Path("out/summary.json").read_text())["winner"]["id"] in Path("out/index.html").read_text()


@pytest.mark.slow
def test_ctrl_c_while_starting_is_one_line():
    code = (
        "import os, signal, sys; from rewardsmith.cli import main\n"
        "sys.addaudithook(lambda event, about: event == 'import' and about[0] == 'typer' and signal.raise_signal(2))\n"
        "main()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")
