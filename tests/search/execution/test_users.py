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
from rewardsmith.errors import InputError, SetupError
from rewardsmith.rate.ledger import Ledger
from rewardsmith.rate.search import open_search
from rewardsmith.records.ratings import Rating
from rewardsmith.search.setup import inputs
from rewardsmith.search.stages import evaluate
from rewardsmith.store.cache import Store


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
def test_a_changed_prompt_or_code_runs_its_stage_again(project, monkeypatch, caplog):
    copy = shutil.copytree(inputs.PACKAGE, project / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(inputs, "PACKAGE", copy)
    assert all(any(copy.glob(name)) for names in inputs.CODE.values() for name in names)
    search("out", SMALL)
    caplog.set_level(logging.INFO, "rewardsmith")
    for edited, rerun in (("generate/prompts/rules.md", "asking"), ("train/job.py", "training 1"), ("py.typed", "")):
        caplog.clear()
        with (copy / edited).open("a") as file:
            file.write("\n")
        search("out", SMALL)
        assert [news for news in ("asking", "training 1") if f"Round 1: {news}" in caplog.text] == [rerun] * bool(rerun)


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
