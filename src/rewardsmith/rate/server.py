"""Serves the rating page (`rewardsmith rate`) and the watch page (`rewardsmith watch`) on loopback.

The watch page shows any candidate's video beside its code and diagnosis. Unlike the rating page, it is not blind.
"""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from flask import Flask, Response, abort, render_template
from werkzeug.serving import BaseWSGIServer

from rewardsmith.errors import InputError, RewardsmithError, SetupError
from rewardsmith.rate.page import app_for
from rewardsmith.rate.queue import open_questions, write_replies
from rewardsmith.rate.search import Ledger, Search, Videos, open_search
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.ratings import Clip
from rewardsmith.report import listings, wording
from rewardsmith.report.serving import HOST, private_app, send_video, server_for
from rewardsmith.report.views import candidate_rows, candidate_views
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import has_changed
from rewardsmith.tasks.loading.stored import restore_inputs
from rewardsmith.tasks.suite_python import restore_suite_python
from rewardsmith.tasks.video import render
from rewardsmith.verify.consent import require_consent


def contrasting_episodes(benchmark: Benchmark | None, recorded: int) -> list[int]:
    """The places of the best and the worst recorded episode, or of the first alone if all scored the same.

    >>> contrasting_episodes(Benchmark(scores=(0, 1, 0, 1)), 3), contrasting_episodes(Benchmark(scores=(0, 0, 1)), 2)
    ([1, 0], [0])
    """
    scores = benchmark.scores[:recorded] if benchmark else (0,)
    return list(dict.fromkeys([scores.index(max(scores)), scores.index(min(scores))]))


def gallery_for(opened: Search, videos: Videos) -> Flask:
    """The search is read anew for each request, so the page can stay up while it runs."""
    app, files = private_app("rewardsmith.rate"), opened.files
    app.jinja_env.globals.update(listings=listings, wording=wording)

    def recorded(episodes: str) -> int:
        return len(Store.default().get_episodes(episodes))

    @app.get("/")
    @app.get("/<id>")
    def show(id: str | None = None) -> str:
        search = open_search(files.reports)
        state = files.state(search.rounds)
        rows = [row for round in range(1, search.rounds + 1) for row in candidate_rows(files, round, state)]
        candidates = {name: view for name, view in candidate_views(files, rows, state).items() if name in search.played}
        if id and id not in candidates:
            abort(404, f"This search has no trained policy named {id}.")
        chosen = candidates.get(id or search.best or next(iter(candidates), ""))
        clips = {}
        if chosen and (rollouts := chosen.rollouts):
            for index in contrasting_episodes(rollouts.benchmark, recorded(rollouts.episodes)):
                clips[index] = wording.episode_result(search.task, rollouts.benchmark, index)
        return render_template("gallery.html", search=search, candidates=candidates, view=chosen, clips=clips)

    @app.get("/clips/<id>/<int:index>.mp4")
    def video(id: str, index: int) -> Response:
        played = open_search(files.reports).played.get(id)
        if not played or index >= recorded(played.clip.episodes):
            abort(404)
        return send_video(videos.file(Clip(episodes=played.clip.episodes, index=index)))

    @app.errorhandler(RewardsmithError)
    def broken(error: RewardsmithError) -> tuple[str, int]:
        app.logger.error("%s", error)
        return render_template("problem.html", problem=str(error)), 500

    return app


log = logging.getLogger(__name__)


def serve(folder: Path, port: int, clips: int) -> None:
    """Serves the rating page until Ctrl-C. Port 0 takes any free port."""
    with rating_server(folder, port, clips) as server:
        log.info("Rate at http://%s:%d (Ctrl-C stops it; each rating is saved at once)", HOST, server.port)
        server.serve_forever()


def watch(folder: Path, port: int) -> None:
    """Serves the watch page until Ctrl-C."""
    search = open_search(folder)
    with _videos(search) as videos, server_for(gallery_for(search, videos), port) as server:
        log.info("Watch at http://%s:%d (Ctrl-C stops it)", HOST, server.port)
        server.serve_forever()


@contextmanager
def rating_server(folder: Path, port: int, clips: int) -> Iterator[BaseWSGIServer]:
    if clips < 1:
        raise InputError("Give --clips a number of at least 1.")
    search = open_search(folder)
    if not search.played and not open_questions(search):
        raise InputError(
            f"The search in {folder} has no policy to rate yet. If it waits for a human judge, run this command "
            "in the folder from which you ran the search."
        )
    with _videos(search) as videos, server_for(app_for(search, videos, clips), port) as server:
        write_replies(search, Ledger.of(search.files).ratings())
        yield server


@contextmanager
def _videos(search: Search) -> Iterator[Videos]:
    require_consent(search.settings)  # Filming can run a reward's `observation`.
    restore_suite_python(search.files.suite_python())
    task, store = search.task.ref, Store.default()
    restore_inputs(search.files)
    if has_changed(task):
        raise InputError(f"{task.name} has changed since this search, so its clips would mislead. Search again.")
    if problem := render.rendering_problem(task.name):
        raise SetupError(f"No video can be rendered. {problem}")
    search.files.restore_blobs(store)
    with closing(Videos(task, store)) as videos:
        yield videos
