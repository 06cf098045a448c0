"""Asks a server or a command: sends requests in parallel, retries failures, and caches each reply."""

import logging
import math
import random
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing
from multiprocessing.pool import ThreadPool
from pathlib import Path

from rewardsmith.config.model_settings import RequestSettings
from rewardsmith.errors import SetupError
from rewardsmith.models.command import Command, command_files, file_digest
from rewardsmith.models.model import INTERRUPTED, Billed, Client, Endpoint, RequestFailed
from rewardsmith.records.base import Stored, digest
from rewardsmith.records.calls import ModelCall, Request, Usage
from rewardsmith.store.cache import Store

log = logging.getLogger(__name__)

NAMESPACE = "replies"
MAX_WAIT_S = 300
FIRST_WAIT_S = 1.0
RETRIES = 4
RETRIES_WHILE_BUSY = 7
"""The waits before these add up to over a minute, the window of most rate limits."""


class _FailedTries(Stored):
    """A request's tries that were billed, or may have been, and brought no reply."""

    tries: tuple[Usage, ...] = ()


def client_for(endpoint: Endpoint, requests: RequestSettings) -> Client:
    if endpoint.settings.command:
        return Command(endpoint, requests)
    from rewardsmith.models.openai_client import Server

    return Server(endpoint, requests)


class ServedModel:
    """A `Model` that pays for each request once, and reports every try to `billed`."""

    def __init__(self, endpoint: Endpoint, requests: RequestSettings, store: Store, billed: Billed) -> None:
        self._endpoint, self._requests, self._store, self._billed = endpoint, requests, store, billed
        self._file_digests: dict[Path, str] = {}

    def ask(self, requests: Sequence[Request]) -> list[ModelCall]:
        self._file_digests = {path: file_digest(path) for path in command_files(self._endpoint.settings, self._store)}
        keys = self._keys(requests)
        asked = dict(zip(keys, requests, strict=True))
        calls = {key: call for key, request in asked.items() if (call := self._saved(key, request))}
        if missing := {key: request for key, request in asked.items() if key not in calls}:
            for key, request in missing.items():  # Earlier runs' failed tries count before anything is sent.
                self._billed(request, self._wasted(key), None)
            log.info("Asking %s: %d to send, %d already answered", self._endpoint.name, len(missing), len(calls))
            calls |= self._send(missing)
        self._warn(list(calls.values()))
        return [calls[key] for key in keys]

    def _keys(self, requests: Sequence[Request]) -> list[str]:
        """The replies' cache keys. A command's also cover its files, as they were when `ask` began."""
        keys = [self._endpoint.reply_key(request) for request in requests]
        inputs = command_files(self._endpoint.settings, self._store)
        digests = sorted({self._file_digests[path] for path in inputs if path in self._file_digests})
        return [digest(key, digests) for key in keys] if digests else keys

    def _places(self, key: str) -> list[str]:
        """The cache keys of a request's first reply, and of one more for each `ask_again`."""
        return [key, *(digest(key, n + 1) for n in range(self._endpoint.settings.ask_again))]

    def _saved(self, key: str, request: Request) -> ModelCall | None:
        saved = [self._store.get_record(NAMESPACE, place, ModelCall) for place in self._places(key)]
        if call := next((call for call in saved if call and not _is_cut(call)), saved[-1]):
            self._billed(request, self._wasted(key), call)
        return call

    def _failed_tries(self, key: str) -> tuple[Usage, ...]:
        return (self._store.get_record("lost", key, _FailedTries) or _FailedTries()).tries

    def _record_failed(self, key: str, *tries: Usage) -> None:
        if tries:
            self._store.put_record("lost", key, _FailedTries(tries=tries))
        else:
            (self._store.root / "lost" / f"{key}.json").unlink(missing_ok=True)

    def _wasted(self, key: str) -> list[Usage]:
        """The usage of the request's failed tries, and of its cut-off replies that were asked for again."""
        earlier = (self._store.get_record(NAMESPACE, place, ModelCall) for place in self._places(key)[:-1])
        return [*self._failed_tries(key), *(Usage.of(call) for call in earlier if call and _is_cut(call))]

    def _send(self, requests: Mapping[str, Request]) -> dict[str, ModelCall]:
        """After a fault nothing more is sent, but replies on their way are awaited and saved."""
        calls: dict[str, ModelCall] = {}
        faults: list[Exception] = []
        stop = threading.Event()

        def send(key: str) -> None:
            try:
                with self._store.lock_record(NAMESPACE, key):
                    if call := self._saved(key, requests[key]) or self._with_retries(client, key, requests[key], stop):
                        calls[key] = call
            except Exception as fault:
                faults.append(fault)
                stop.set()

        # Unlike an executor's, this pool's threads are daemons, so Ctrl-C does not wait for a slow server.
        threads = min(self._requests.parallel, len(requests))
        with closing(client_for(self._endpoint, self._requests)) as client, ThreadPool(threads) as pool:
            try:
                pool.map(send, requests, chunksize=1)
            finally:
                stop.set()
        if faults:
            raise faults[0]
        return calls

    def _with_retries(self, client: Client, key: str, request: Request, stop: threading.Event) -> ModelCall | None:
        """None once `stop` is set. Raises SetupError when the tries are spent."""
        tried, wait = 0, 0.0
        while not stop.wait(wait):
            tried += 1
            try:
                return self._try(client, key, request)
            except RequestFailed as fault:
                if not fault.retryable:
                    raise
                backoff = min(FIRST_WAIT_S * 2 ** (tried - 1), 30) * random.uniform(0.75, 1)
                wait = max(backoff, fault.wait_s or 0)
                if wait > MAX_WAIT_S:
                    raise SetupError(f"{fault} It asks for a wait of {wait:,.0f} s.") from None
                retries = self._requests.retries
                if retries is None:
                    retries = RETRIES_WHILE_BUSY if fault.busy else RETRIES
                if tried > retries:
                    raise SetupError(
                        f"{fault} Gave up after try {tried}; the same command resumes from the saved replies."
                    ) from None
                log.info("%s Trying again in %.0f s.", fault, wait)
        return None

    def _try(self, client: Client, key: str, request: Request) -> ModelCall:
        """Sends the request once. The try is recorded as failed before it is sent, in case we are killed meanwhile."""
        self._billed(request, self._wasted(key), None)
        lost = self._failed_tries(key)
        self._record_failed(key, *lost, Usage())
        try:
            call = client.complete(request, self._store)
        except RequestFailed as fault:
            self._record_failed(key, *lost, *filter(None, [fault.usage]))
            raise
        [final_key] = self._keys([request])  # The call may have shown that a named file is the command's output.
        self._store.put_record(NAMESPACE, self._places(final_key)[-1], call)
        self._record_failed(key, *lost)
        self._billed(request, self._wasted(key), call)
        return call

    def _warn(self, calls: Sequence[ModelCall]) -> None:
        name, section = self._endpoint.name, self._endpoint.section
        again = f"set {section}.ask_again={self._endpoint.settings.ask_again + 1} to buy these replies anew"
        if cut := [call for call in calls if _prompt_looks_cut(call)]:
            log.warning(
                f"{name} counted only {cut[0].prompt_tokens:,} tokens in a prompt of "
                f"{cut[0].request.characters:,} characters, so the server may have cut it. Raise the server's "
                f"context size (Ollama: OLLAMA_CONTEXT_LENGTH), and {again}."
            )
        if unfinished := sum(_unfinished(call) for call in calls):
            log.warning(
                f"{unfinished} of {len(calls)} replies of {name} were cut off. "
                f"Raise {section}.max_tokens. Or raise the server's context size, and {again}."
            )


def _is_cut(call: ModelCall) -> bool:
    return _unfinished(call) or _prompt_looks_cut(call)


def _unfinished(call: ModelCall) -> bool:
    return call.finish_reason in ("length", *INTERRUPTED)


def _prompt_looks_cut(call: ModelCall) -> bool:
    """Whether the server counted far too few tokens. A prompt that is certainly cut fails in the client instead."""
    return call.request.characters >= 4000 and call.request.characters > 6 * (call.prompt_tokens or math.inf)
