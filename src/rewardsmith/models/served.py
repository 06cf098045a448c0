"""A model on a server or behind a command: parallel requests, each paid for once."""

import logging
import random
import threading
from collections.abc import Mapping, Sequence
from contextlib import closing
from multiprocessing.pool import ThreadPool

from rewardsmith.config.model_settings import RequestSettings
from rewardsmith.errors import SetupError
from rewardsmith.models.command import Command
from rewardsmith.models.endpoint import Endpoint
from rewardsmith.models.model import INTERRUPTED, Billed, Client, Failed
from rewardsmith.records.base import Stored, digest
from rewardsmith.records.calls import ModelCall, Request
from rewardsmith.records.caps import Usage
from rewardsmith.store.cache import Store

log = logging.getLogger(__name__)

SHELF = "replies"
MAX_WAIT_S = 300
FIRST_WAIT_S = 1.0


class _Lost(Stored):
    """A request's tries that were billed, or may have been, and brought no reply."""

    tries: tuple[Usage, ...] = ()


def client_for(endpoint: Endpoint, requests: RequestSettings) -> Client:
    if endpoint.settings.command:
        return Command(endpoint, requests)
    from rewardsmith.models.openai_client import Server

    return Server(endpoint, requests)


class ServedModel:
    def __init__(self, endpoint: Endpoint, requests: RequestSettings, store: Store, billed: Billed) -> None:
        self._endpoint, self._requests, self._store, self._billed = endpoint, requests, store, billed

    def ask(self, requests: Sequence[Request]) -> list[ModelCall]:
        keys = [self._endpoint.reply_key(request) for request in requests]
        asked = dict(zip(keys, requests, strict=True))
        calls = {key: call for key, request in asked.items() if (call := self._saved(key, request))}
        if missing := {key: request for key, request in asked.items() if key not in calls}:
            for key, request in missing.items():  # What earlier runs lost counts before any of them is sent.
                self._billed(request, self._wasted(key), None)
            log.info("Asking %s: %d to send, %d already answered", self._endpoint.name, len(missing), len(calls))
            calls |= self._send(missing)
        self._warn(list(calls.values()))
        return [calls[key] for key in keys]

    def _places(self, key: str) -> list[str]:
        """Where a request's reply lies: the first one, and then one for each time that the user asked again."""
        return [key, *(digest(key, n + 1) for n in range(self._endpoint.settings.ask_again))]

    def _saved(self, key: str, request: Request) -> ModelCall | None:
        saved = [self._store.recall(SHELF, place, ModelCall) for place in self._places(key)]
        if call := next((call for call in saved if call and not _cut(call)), saved[-1]):
            self._billed(request, self._wasted(key), call)
        return call

    def _lost(self, key: str) -> tuple[Usage, ...]:
        return (self._store.recall("lost", key, _Lost) or _Lost()).tries

    def _note_lost(self, key: str, *tries: Usage) -> None:
        if tries:
            self._store.remember("lost", key, _Lost(tries=tries))
        else:
            (self._store.root / "lost" / f"{key}.json").unlink(missing_ok=True)

    def _wasted(self, key: str) -> list[Usage]:
        earlier = (self._store.recall(SHELF, place, ModelCall) for place in self._places(key)[:-1])
        return [*self._lost(key), *(Usage.of(call) for call in earlier if call and _cut(call))]

    def _send(self, requests: Mapping[str, Request]) -> dict[str, ModelCall]:
        """After a fault nothing more is sent, but replies on their way are awaited and saved."""
        calls: dict[str, ModelCall] = {}
        faults: list[Exception] = []
        stop = threading.Event()

        def send(key: str) -> None:
            try:
                with self._store.alone_with(SHELF, key):
                    if call := self._saved(key, requests[key]) or self._insist(client, key, requests[key], stop):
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

    def _insist(self, client: Client, key: str, request: Request, stop: threading.Event) -> ModelCall | None:
        """None once `stop` is set. Raises SetupError when the tries are spent."""
        tried, wait = 0, 0.0
        while not stop.wait(wait):
            tried += 1
            try:
                return self._try(client, key, request)
            except Failed as fault:
                if not fault.passing:
                    raise
                backoff = min(FIRST_WAIT_S * 2 ** (tried - 1), 30) * random.uniform(0.75, 1)
                wait = backoff if fault.wait_s is None else fault.wait_s
                if wait > MAX_WAIT_S:
                    raise SetupError(f"{fault} It asks for a wait of {wait:,.0f} s.") from None
                if tried > self._requests.retries:
                    raise SetupError(
                        f"{fault} Gave up after try {tried}; the same command resumes from the saved replies."
                    ) from None
                log.info("%s Trying again in %.0f s.", fault, wait)
        return None

    def _try(self, client: Client, key: str, request: Request) -> ModelCall:
        """A try is noted as lost before it is sent, so that it counts even if we are killed while waiting."""
        self._billed(request, self._wasted(key), None)
        lost = self._lost(key)
        self._note_lost(key, *lost, Usage())
        try:
            call = client.complete(request, self._store)
        except Failed as fault:
            self._note_lost(key, *lost, *filter(None, [fault.usage]))
            raise
        self._store.remember(SHELF, self._places(key)[-1], call)
        self._note_lost(key, *lost)
        self._billed(request, self._wasted(key), call)
        return call

    def _warn(self, calls: Sequence[ModelCall]) -> None:
        name, section = self._endpoint.name, self._endpoint.section
        again = f"set {section}.ask_again={self._endpoint.settings.ask_again + 1} to buy these replies anew"
        if cut := [call for call in calls if _prompt_looks_cut(call)]:
            log.warning(
                f"{name} counted only {cut[0].prompt_tokens:,} tokens in a prompt of "
                f"{_characters(cut[0]):,} characters, so the server may have cut it. Raise the server's "
                f"context size (Ollama: OLLAMA_CONTEXT_LENGTH), and {again}."
            )
        if unfinished := sum(_unfinished(call) for call in calls):
            log.warning(
                f"{unfinished} of {len(calls)} replies of {name} were cut off. "
                f"Raise {section}.max_tokens. Or raise the server's context size, and {again}."
            )


def _cut(call: ModelCall) -> bool:
    return _unfinished(call) or _prompt_looks_cut(call)


def _unfinished(call: ModelCall) -> bool:
    return call.finish_reason in ("length", *INTERRUPTED)


def _characters(call: ModelCall) -> int:
    return sum(len(message.text) for message in call.request.messages)


def _prompt_looks_cut(call: ModelCall) -> bool:
    """Text runs to about four characters a token, and a cut prompt fills a round-sized context exactly."""
    tokens, characters = call.prompt_tokens, _characters(call)
    if not tokens or characters < 4000:
        return False
    return characters > 6 * tokens or (tokens.bit_count() == 1 and characters > 3 * tokens)
