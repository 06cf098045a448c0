"""Sets up our local web servers. Only this machine can reach them, and no other site can read or frame their pages."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from rewardsmith.errors import InputError, SetupError
from rewardsmith.report.page import FILTERS, templates

if TYPE_CHECKING:
    from flask import Flask, Response
    from werkzeug.serving import BaseWSGIServer

HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; img-src data:; "
    "media-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # So that the Back button shows what is saved now.
}


def listen(port: int) -> socket.socket:
    """A listening socket on loopback. Port 0 takes any free port."""
    if not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give --port a number up to 65535.")
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise SetupError(f"Cannot listen on port {port}: {reason}. Choose another with --port.") from None


def private_app(package: str) -> "Flask":
    """A Flask app with the package's `templates/` and `static/`, which answers only to local host names."""
    from flask import Flask

    app = Flask(package)
    # Any other host name is another site's, pointed at this machine.
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=2**16)
    app.jinja_loader = templates(package)
    app.jinja_env.filters |= FILTERS

    @app.after_request
    def guarded(response: "Response") -> "Response":
        response.headers.update(_HEADERS)
        return response

    return app


def send_video(file: Path) -> "Response":
    """A response with the video. It omits the file's name and date, which could tell a rater whose policy it is."""
    from flask import send_file

    return send_file(BytesIO(file.read_bytes()), "video/mp4", download_name="clip.mp4")


@contextmanager
def server_for(app: "Flask", port: int) -> Iterator["BaseWSGIServer"]:
    """A threaded server for the app, which is bound to its port but not yet serving."""
    from werkzeug.serving import WSGIRequestHandler, make_server

    class Quiet(WSGIRequestHandler):
        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """A line for each request would bury the address."""

    with (
        listen(port) as listener,
        make_server(HOST, port, app, threaded=True, request_handler=Quiet, fd=listener.fileno()) as server,
    ):
        yield server
