"""Serves the rating page to this machine only."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from rewardsmith.errors import InputError, SetupError
from rewardsmith.rate import questions
from rewardsmith.rate.clips import Videos
from rewardsmith.rate.ledger import Ledger
from rewardsmith.rate.page import app_for
from rewardsmith.rate.search import open_search
from rewardsmith.report.serving import HOST, listen
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import has_changed
from rewardsmith.tasks.suite_python import recall_interpreter
from rewardsmith.tasks.video import film

log = logging.getLogger(__name__)


class _Quiet(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """A line for each request would bury the address."""


def serve(folder: Path, port: int, clips: int) -> None:
    """Until Ctrl-C. Port 0 takes any free port."""
    with rating_server(folder, port, clips) as server:
        log.info("Rate at http://%s:%d (Ctrl-C stops it; each rating is saved at once)", HOST, server.port)
        server.serve_forever()


@contextmanager
def rating_server(folder: Path, port: int, clips: int) -> Iterator[BaseWSGIServer]:
    if clips < 1:
        raise InputError("Give --clips a number of at least 1.")
    search, store = open_search(folder), Store.default()
    if not search.played and not questions.asked(search):
        raise InputError(
            f"The search in {folder} has no policy to rate yet. If it waits for a human judge, run this command "
            "in the folder from which you ran the search."
        )
    recall_interpreter(search.files.suite_python())
    task = search.task.ref
    if has_changed(task):
        raise InputError(f"{task.name} has changed since this search, so its clips would mislead. Search again.")
    if problem := film.rendering_problem(task.name):
        raise SetupError(f"Rating needs clips. {problem}")
    search.files.restore_blobs(store)
    questions.answer(search, Ledger.of(search.files).ratings())
    with listen(port) as listener, closing(Videos(task, store)) as videos:
        app = app_for(search, videos, clips)
        with make_server(HOST, port, app, threaded=True, request_handler=_Quiet, fd=listener.fileno()) as server:
            yield server
