"""A model on a server: parallel requests, each paid for once."""

import logging
import threading
from collections.abc import Mapping, Sequence
from multiprocessing.pool import ThreadPool

from rewardsmith.config.settings import RequestSettings
from rewardsmith.models.endpoint import Endpoint
from rewardsmith.records.base import digest
from rewardsmith.records.calls import ModelCall, Request
from rewardsmith.store.cache import Store

log = logging.getLogger(__name__)

SHELF = "replies"


class ServedModel:
    def __init__(self, endpoint: Endpoint, requests: RequestSettings, store: Store) -> None:
        self._endpoint, self._requests, self._store = endpoint, requests, store

    def ask(self, requests: Sequence[Request]) -> list[ModelCall]:
        at = self._endpoint
        keys = [digest(at.name, at.url, at.parameters(request), request) for request in requests]
        calls = {key: call for key in keys if (call := self._store.recall(SHELF, key, ModelCall))}
        if missing := {key: request for key, request in zip(keys, requests, strict=True) if key not in calls}:
            log.info("Asking %s: %d to send, %d already answered", at.name, len(missing), len(calls))
            calls |= self._send(missing)
        self._warn(list(calls.values()))
        return [calls[key] for key in keys]

    def _send(self, requests: Mapping[str, Request]) -> dict[str, ModelCall]:
        """After a fault nothing more is sent, but replies on their way are awaited and saved."""
        from rewardsmith.models.openai_client import Client

        calls: dict[str, ModelCall] = {}
        faults: list[Exception] = []
        stop = threading.Event()

        def send(key: str) -> None:
            try:
                with self._store.alone_with(SHELF, key):
                    if known := self._store.recall(SHELF, key, ModelCall):
                        calls[key] = known
                    elif not stop.is_set():
                        calls[key] = client.complete(requests[key], self._store, stop)
                        self._store.remember(SHELF, key, calls[key])
            except Exception as fault:
                faults.append(fault)
                stop.set()

        # Unlike an executor's, this pool's threads are daemons, so Ctrl-C does not wait for a slow server.
        threads = min(self._requests.parallel, len(requests))
        with Client(self._endpoint, self._requests) as client, ThreadPool(threads) as pool:
            try:
                pool.map(send, requests, chunksize=1)
            finally:
                stop.set()
        if faults:
            raise faults[0]
        return calls

    def _warn(self, calls: Sequence[ModelCall]) -> None:
        name, section = self._endpoint.name, self._endpoint.section
        if cut := [call for call in calls if _prompt_looks_cut(call)]:
            log.warning(
                f"{name} counted only {cut[0].prompt_tokens:,} tokens in a prompt of "
                f"{_characters(cut[0]):,} characters, so the server may have cut it. Raise the server's "
                "context size (Ollama: OLLAMA_CONTEXT_LENGTH), and change the seed to ask anew."
            )
        if unfinished := sum(call.finish_reason == "length" for call in calls):
            log.warning(
                f"{unfinished} of {len(calls)} replies of {name} were cut off. "
                f"Raise {section}.max_tokens or the server's context size."
            )


def _characters(call: ModelCall) -> int:
    return sum(len(message.text) for message in call.request.messages)


def _prompt_looks_cut(call: ModelCall) -> bool:
    """Text runs to about four characters a token, and a cut prompt fills a round-sized context exactly."""
    tokens, characters = call.prompt_tokens, _characters(call)
    if not tokens or characters < 4000:
        return False
    return characters > 6 * tokens or (tokens.bit_count() == 1 and characters > 3 * tokens)
