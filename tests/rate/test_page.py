import re
import shutil
import socket
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tiny
from finished_search import MARKUP
from rail import rail

from rewardsmith import api
from rewardsmith.cli.commands import rate
from rewardsmith.errors import InputError, SetupError
from rewardsmith.rate import server
from rewardsmith.rate.page import app_for
from rewardsmith.rate.queue import queue, sample
from rewardsmith.rate.search import Ledger, Videos, open_search
from rewardsmith.records.arrays import Episode
from rewardsmith.records.evaluation import Measurements
from rewardsmith.records.plans import ReportPlan
from rewardsmith.records.ratings import Question, Rating
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_record
from rewardsmith.tasks.video import render

OWN = {"Origin": "http://localhost"}
CLIP = {"completion": "4", "naturalness": "2", "confidence": "3"}
PAIR = {"preference": "left", "confidence": "1"}


@pytest.fixture
def filmed(monkeypatch):
    seeds = []
    monkeypatch.setattr(render, "video", lambda task, e, original: seeds.append(e.seed) or b"clip %d" % e.seed)
    monkeypatch.setattr(render, "rendering_problem", lambda task: None)
    return seeds


@pytest.fixture
def client(search, filmed):
    videos = Videos(search.task.ref, Store.default())
    client = app_for(search, videos, 20).test_client()
    client.get = partial(client.get, follow_redirects=True)
    yield client
    videos.close()


def item_on(page):
    found = re.search(r'name="item" value="(\w+)"', page)
    return found and found[1]


def send(client, answers, headers=OWN, rater="ada"):
    form = {"rater": rater, "item": item_on(client.get("/", query_string={"rater": rater}).text)}
    return client.post("/", data=form | answers, headers=headers)


def saved(search):
    return Ledger.of(search.files).ratings()


def test_raters_get_the_same_items_each_in_an_order_and_with_sides_of_their_own(search):
    sampled = sample(search, 20)
    queues = [queue(f"rater {n}", sampled) for n in range(40)]
    assert queues[0] == queue("rater 0", reversed(sampled))
    assert len({frozenset(item.subject for item in items) for items in queues}) == 1
    assert len({items[0].clips for items in queues}) == 4
    assert len({item.clips for items in queues for item in items if len(item.clips) == 2}) == 2 * 4


def test_a_small_sample_holds_the_winner_and_pairs_only_its_own_clips(search):
    first, second, pair = sample(search, 2)
    assert first.clips == (search.played["r1c4"].clip,) and set(pair.clips) == {*first.clips, *second.clips}
    assert sample(search, 1) == [first]


def test_no_page_names_a_candidate_and_a_rater_comes_to_an_end(client, search):
    pages = []
    while item_on(page := client.get("/?rater=ada").text):
        pages.append(page)
        assert send(client, PAIR if "Which does better" in page else CLIP).status_code == 303
    assert len(pages) == len(saved(search)) == 8 and "Nothing is left to rate" in page
    assert not [page for page in pages if re.search(r"r1c\d|def reward|task.{,5}s score|safetensors|<script>", page)]
    assert "rater ada and the task&#39;s score" in page


def test_a_rating_can_be_corrected_and_its_comment_stays_text(client, search):
    send(client, CLIP | {"comment": f"</textarea>{MARKUP}\r\n距离"}, rater=f" Ada  {MARKUP}")
    [first] = saved(search)
    assert (first.rater, first.comment) == (f"ada {MARKUP}", f"</textarea>{MARKUP}\n距离")
    back = re.search(r'href="([^"]+)">Previous', client.get("/", query_string={"rater": first.rater}).text)[1]
    page = client.get(back.replace("&amp;", "&")).text
    assert "<script>" not in page and "距离" in page and 'value="4" required checked' in page
    send(client, CLIP | {"completion": "1", "item": item_on(page)}, rater=first.rater.upper())
    assert [rating.completion for rating in saved(search)] == [1]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:8000"}, 403),
        ({"Origin": "http://other.invalid"}, 403),
        ({"Origin": "http://other.invalid", "Host": "other.invalid"}, 400),
    ],
)
def test_only_its_own_page_may_write(client, search, headers, status):
    assert send(client, CLIP, headers).status_code == status
    assert saved(search) == []


def test_no_other_site_may_read_or_frame_it(client):
    assert client.get("/", headers={"Host": "other.invalid"}).status_code == 400
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    "answers",
    [
        CLIP | {"completion": "6"},
        CLIP | {"confidence": "4"},
        CLIP | {"naturalness": "fine"},
        CLIP | {"comment": "x" * 2001},
        CLIP | {"rater": " "},
        CLIP | {"item": "../../elsewhere"},
        CLIP | PAIR,
        PAIR,
    ],
)
def test_a_bad_rating_is_refused_in_words(client, search, answers):
    response = send(client, answers)
    assert response.status_code in (400, 409) and "saved" in response.text
    assert saved(search) == []


def test_a_clip_is_filmed_once_and_nothing_else_is_served(client, search, filmed):
    address = f"/clips/{search.played['r1c3'].clip.key}.mp4"
    assert client.get(address).data == b"clip 2"
    assert client.get(address, headers={"Range": "bytes=0-3"}).data == b"clip"
    assert filmed == [2]
    assert client.get("/clips/..%2Fsummary.mp4").status_code == client.get("/clips/0.mp4").status_code == 404


def test_a_clips_headers_say_nothing_of_its_file(client, search):
    headers = client.get(f"/clips/{search.played['r1c3'].clip.key}.mp4").headers
    assert not {"ETag", "Last-Modified"} & set(headers.keys()) and "clip.mp4" in headers["Content-Disposition"]


def test_a_clip_that_cannot_be_filmed_is_not_rated_and_its_fault_is_not_told(client, search, monkeypatch):
    def fail(*args, **options):
        raise SetupError("r1c3 is at fault")

    monkeypatch.setattr(render, "video", fail)
    shown = client.get(f"/clips/{search.played['r1c3'].clip.key}.mp4")
    assert shown.status_code == 500 and "r1c3" not in shown.text
    refused = send(client, CLIP)
    assert refused.status_code == 409 and "r1c3" not in refused.text and saved(search) == []


@pytest.mark.parametrize("fault", [SetupError("no video"), OSError(28, "No space left on device")])
def test_a_failed_save_keeps_what_was_typed(client, search, monkeypatch, fault):
    def fail(*arguments):
        raise fault

    monkeypatch.setattr(Ledger, "save", fail)
    page = send(client, CLIP | {"comment": "It <stalls>."}).text
    assert "Nothing was saved" in page and "It &lt;stalls&gt;.</textarea>" in page
    assert dict(re.findall(r'name="(\w+)" value="(\d)" required checked', page)) == CLIP
    assert "It &lt;stalls&gt;." in send(client, CLIP | {"comment": "It <stalls>.", "item": "gone"}).text


def replay(search, seeds, later=0):
    """Rewrites each candidate's episodes, as a rerun would. `later` changes the files but not their first episodes."""
    store, rollouts = Store.default(), dict(search.files.measurements(1).rollouts)
    for n, (id, seed) in enumerate(zip(rollouts, seeds, strict=True)):
        episodes = [Episode(each, np.zeros((4, 1)), np.zeros((3, 4))) for each in (seed, 100 + n + later)]
        rollouts[id] = rollouts[id].model_copy(update={"episodes": store.put_episodes(episodes)})
    folder = search.files.measurements_file(1).parent
    for path in folder.glob("*.safetensors"):
        path.unlink()
    for each in rollouts.values():
        shutil.copy(store.path(each.episodes), folder)
    write_record(search.files.measurements_file(1), Measurements(rollouts=rollouts))
    return open_search(search.files.root)


def rate_all(client):
    while item_on(page := client.get("/?rater=ada").text):
        answers = PAIR if "Which does better" in page else CLIP
        assert send(client, answers | {"comment": item_on(page)}).status_code == 303


def test_an_episode_is_rated_once_and_its_rating_outlasts_reruns(client, search):
    twins = replay(search, seeds=(0, 0, 1, 1))
    assert [len(set(item.episodes)) for item in sample(twins, 20)] == [1, 1, 2]
    rate_all(client)
    before = api.ratings("out")
    assert (before.ratings, [rated.raters for rated in before.candidates]) == (3, [1, 1, 1, 1])

    replay(search, seeds=(0, 2, 2, 2), later=10)
    assert [(len(r.answers), r.ratings, r.unmatched) for r in [api.ratings("out")]] == [(1, 1, 2)]
    rate_all(client)
    replay(search, seeds=(0, 0, 1, 1), later=20)
    after = api.ratings("out")
    assert (after.candidates, after.answers, len(saved(search))) == (before.candidates, before.answers, 5)


@pytest.mark.slow
def test_ratings_outlast_a_real_rerun_for_as_long_as_it_plays_the_same_episodes(project, filmed, no_distances):
    def searched(**settings):
        tiny.search("out", {"task": rail(), "search.rounds": 1, "search.candidates": 1}, **settings)
        return api.ratings("out")

    searched()
    opened = open_search(Path("out"))
    with closing(Videos(opened.task.ref, Store.default())) as videos:
        client = app_for(opened, videos, 20).test_client()
        client.get = partial(client.get, follow_redirects=True)
        rate_all(client)
    before = api.ratings("out")
    assert [(rated.id, rated.completion) for rated in before.candidates] == [("r1c1", 4)]

    replaced = searched(train__steps=1024)
    assert (replaced.ratings, replaced.unmatched, len(replaced.candidates)) == (0, 1, 0)
    # With more episodes the file of episodes is another, but its first episode is the same.
    assert searched(evaluate__episodes=3).candidates[0].comments == before.candidates[0].comments


def test_next_leads_on_from_an_earlier_answer_without_changing_it(client, search):
    def follow(page, link):
        return client.get(re.search(rf'href="([^"]+)">{link}', page)[1].replace("&amp;", "&")).text

    send(client, CLIP)
    second, answers = client.get("/?rater=ada").text, saved(search)
    assert item_on(follow(follow(second, "Previous"), "Next")) == item_on(second) and saved(search) == answers


def test_older_ratings_of_one_episode_are_all_kept(search):
    twins = replay(search, seeds=(0, 0, 1, 1))
    for id, completion in (("r1c1", 2), ("r1c2", 4)):
        old = Rating(rater="ada", clips=(twins.played[id].clip,), completion=completion, naturalness=1, confidence=1)
        write_record(Ledger.of(search.files).folder / f"{id}.json", old)
    assert [(rated.id, rated.completion) for rated in api.ratings("out").candidates] == [("r1c1", 3), ("r1c2", 3)]


def test_skipped_items_are_offered_again_at_the_end(client, search):
    page = client.get("/?rater=ada").text
    skipped = item_on(page)
    page = client.get(re.search(r'href="([^"]+)">Skip', page)[1].replace("&amp;", "&")).text
    while item := item_on(page):
        form = {"rater": "ada", "item": item} | (PAIR if "Which does better" in page else CLIP)
        page = client.post("/", data=form, headers=OWN, follow_redirects=True).text
    assert "1 still to rate" in page and "Agreement" not in page
    assert item_on(client.get("/?rater=ada").text) == skipped


def test_every_answer_is_in_the_results(client, search, capsys):
    for rater in ("ada", "bo"):
        while item_on(page := client.get(f"/?rater={rater}").text):
            send(
                client,
                (PAIR | {"preference": "tie", "comment": "Both stall."}) if "Which" in page else CLIP,
                rater=rater,
            )
    results = api.ratings("out")
    assert len(results.answers) == 16 and {a.preferred for a in results.answers} == {None, "tie"}
    rate(Path("out"), results=True)
    printed = capsys.readouterr().out
    assert printed.count("about equal, confidence 1. Both stall.") == 8
    assert re.search(r"preference +kappa +- +same on 4 of 4 +rater ada and rater bo", printed)


def test_a_waiting_searchs_questions_come_first_and_no_others(client, search, project):
    clips = (search.played["r1c2"].clip, search.played["r1c4"].clip)
    for name, seed in (("ours", 0), ("theirs", 1)):
        question = Question(kind="compare", clips=clips, task=search.task.ref.fingerprint, seed=seed)
        write_record(project / "exchange" / f"{name}.question.json", question)
    assert "the search waits" not in client.get("/?rater=ada").text  # It is finished, so both are others'.
    plan = search.files.report_plan().model_dump()
    plan["settings"]["judge"]["name"], plan["settings"]["search"]["rounds"] = "human", 2
    write_record(search.files.report_plan_file, ReportPlan.model_validate(plan))
    page = client.get("/?rater=ada").text
    assert "the search waits for 1 more" in page
    side = "left" if page.index(clips[1].key) < page.index(clips[0].key) else "right"
    send(client, PAIR | {"preference": side})
    assert [(p.name, p.read_text()) for p in project.glob("exchange/*.txt")] == [("ours.reply.txt", "Better: B\n")]
    assert "The search has all its answers." in client.get("/?rater=ada").text

    # A question that the saved ratings already answer needs no second look.
    (project / "exchange" / "ours.reply.txt").unlink()
    assert "The search has all its answers." in client.get("/?rater=ada").text


def test_a_damaged_rating_is_named_and_kept(client, search):
    send(client, CLIP)
    [path] = Ledger.of(search.files).folder.iterdir()
    path.write_text("{")
    with pytest.raises(InputError, match=path.name):
        api.ratings("out")
    assert path.exists()


def test_it_listens_on_loopback_and_says_why_it_cannot_start(search, filmed, project, monkeypatch):
    with pytest.raises(InputError, match="holds no search"):
        api.rate(project)
    with pytest.raises(InputError, match="has changed since this search"):
        api.rate("out", port=0)
    monkeypatch.setattr(server, "has_changed", lambda task: False)
    with server.rating_server(project / "out", 0, 20) as started:
        assert (started.socket.family, started.socket.getsockname()[0]) == (socket.AF_INET, "127.0.0.1")
        with pytest.raises(SetupError, match="Choose another with --port"):
            api.rate("out", port=started.port)
    monkeypatch.setattr(render, "rendering_problem", lambda task: "Install OSMesa.")
    with pytest.raises(SetupError, match="Install OSMesa"):
        api.rate("out", port=0)
