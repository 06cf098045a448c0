"""A scripted OpenAI-compatible server on loopback.

with ModelServer(lambda body: "a reply") as server:
    ...  # point base_url at server.url, then read server.requests
"""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    """A completion that is more than its text."""

    content: object
    finish_reason: str = "stop"
    refusal: str | None = None
    usage: object = "counted"


@dataclass
class Fault:
    """An error in OpenAI's shape."""

    status: int
    message: str = "scripted fault"
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """These bytes. A larger `length` promises more than is sent."""

    body: bytes
    length: int | None = None
    status: int = 200


@dataclass
class Stall:
    """No answer until the server stops. With `trickle`, endless spaces."""

    trickle: bool = False


def text_of(body):
    """All the text in a request."""
    return "\n".join(part["text"] for part in _parts(body) if part["type"] == "text")


def images_of(body):
    """The data URLs in a request."""
    return [part["image_url"]["url"] for part in _parts(body) if part["type"] == "image_url"]


def _parts(body):
    for message in body["messages"]:
        content = message["content"]
        yield from [{"type": "text", "text": content}] if isinstance(content, str) else content


@contextmanager
def stopped_server():
    """An address at which nobody listens. Its port is held, so that no other test's server can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


class ModelServer:
    """`respond(body)` gives a str, Reply, Fault, Raw or Stall. `models` is a list of names, a Fault, or a
    function from the headers to either. With `tls`, an SSLContext, it speaks HTTPS."""

    def __init__(self, respond, models=("scripted",), tls=None):
        self.respond, self.models, self.tls = respond, models, tls
        self.requests, self.keys, self.errors = [], [], []
        self.headers = []
        """Those of every request, as text, the model list's included."""
        self.stopped = threading.Event()

    def __enter__(self):
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.script = self
        if self.tls:
            self._http.socket = self.tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"http{'s' * bool(self.tls)}://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self._http.shutdown()
        self._http.server_close()
        if self.errors:
            raise self.errors[0]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.script.headers.append(str(self.headers))
        models = self.server.script.models if self.path == "/v1/models" else Fault(404)
        models = models(self.headers) if callable(models) else models
        if not isinstance(models, Fault | Raw):
            models = Raw(json.dumps({"object": "list", "data": [{"id": name} for name in models]}).encode())
        self._answer(models)

    def do_POST(self):
        script = self.server.script
        script.headers.append(str(self.headers))
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self._answer(Fault(404, "no such path"))
        script.requests.append(body)
        script.keys.append(self.headers.get("Authorization", "").removeprefix("Bearer "))
        try:
            answer = script.respond(body)
        except Exception as error:  # A broken script must fail its test, not pass for a server's fault.
            script.errors.append(error)
            answer = Fault(400, repr(error))
        answer = Reply(answer) if isinstance(answer, str) else answer
        with suppress(ConnectionError):
            self._answer(_completion(body, answer) if isinstance(answer, Reply) else answer)

    def _answer(self, answer):
        if isinstance(answer, Stall):
            if answer.trickle:
                self._send(200, b"", 10**6)
            while not self.server.script.stopped.wait(0.02):
                self.wfile.write(b" " * answer.trickle)
        elif isinstance(answer, Fault):
            error = {"error": {"message": answer.message, "code": answer.code}}
            self._send(answer.status, json.dumps(error).encode(), headers=answer.headers)
        else:
            self._send(answer.status, answer.body, answer.length)

    def _send(self, status, body, length=None, headers=None):
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": length or len(body)}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _completion(body, reply):
    counted = {
        "prompt_tokens": len(text_of(body)) // 3 | 1,
        "completion_tokens": len(reply.content or "") // 3,
    }
    message = {"role": "assistant", "content": reply.content, "refusal": reply.refusal}
    completion = {
        "id": "scripted",
        "object": "chat.completion",
        "created": 0,
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reply.finish_reason}],
        "usage": counted if reply.usage == "counted" else reply.usage,
    }
    return Raw(json.dumps(completion).encode())
