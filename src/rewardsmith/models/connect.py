"""Opens the model that the settings name: a server, a command, or an exchange of files.

A search also copies its replies into its own folder, so that none is paid for again if the cache is lost.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewardsmith.config.model_settings import EXCHANGE, HUMAN, ModelSettings, RequestSettings
from rewardsmith.config.settings import Settings
from rewardsmith.models.exchange import Exchange
from rewardsmith.models.model import OPENAI, Billed, Endpoint, Model
from rewardsmith.models.served import NAMESPACE, ServedModel, client_for
from rewardsmith.records.base import Stored, digest
from rewardsmith.records.calls import ModelCall, Request
from rewardsmith.store.cache import Store, project_root
from rewardsmith.store.files import DamagedFile, S, read_json
from rewardsmith.store.workspace import Workspace


def connect(
    settings: ModelSettings, requests: RequestSettings, store: Store, billed: Billed = lambda *_: None
) -> Model:
    """A model that caches its replies in `store`. It needs no server or key until a reply is missing there."""
    if settings.by_file:
        return Exchange(str(settings.name).lower(), project_root() / requests.folder, store)
    return ServedModel(Endpoint.of(settings, requests.key_for), requests, store, billed)


def probe(settings: ModelSettings, requests: RequestSettings) -> str:
    """One line on where replies will come from, at no charge. Raises SetupError if none can."""
    if settings.by_file:
        return f"prompts and replies are files in {project_root() / requests.folder}"
    with closing(client_for(Endpoint.of(settings, requests.key_for), requests)) as client:
        return client.probe()


@dataclass(frozen=True)
class _SearchStore(Store):
    """The shared cache, with the search's `own` replies looked up first. Every reply that is used is copied there."""

    own: Store
    keys: dict[Request, str] = field(default_factory=dict)

    def get_record(self, namespace: str, key: str, kind: type[S]) -> S | None:
        own = self.own.get_record(namespace, key, kind) if namespace == NAMESPACE else None
        found = own or super().get_record(namespace, key, kind)
        if isinstance(found, ModelCall):
            self._keep(key, found, is_unedited=bool(own))
        return found

    def put_record(self, namespace: str, key: str, record: Stored) -> None:
        super().put_record(namespace, key, record)
        if isinstance(record, ModelCall):
            self._keep(key, record)

    def _keep(self, key: str, call: ModelCall, is_unedited: bool = False) -> None:
        self.keys[call.request] = key
        if not is_unedited:
            self.own.put_record(NAMESPACE, key, call)


class CachedModel:
    """A model whose replies are also stored in `folder`, and carry their cache key."""

    def __init__(
        self, settings: ModelSettings, requests: RequestSettings, store: Store, folder: Path, billed: Billed
    ) -> None:
        self._store = _SearchStore(store.root, Store(folder))
        self._model = connect(settings, requests, self._store, billed)

    def ask(self, requests: Sequence[Request]) -> list[ModelCall]:
        calls = self._model.ask(requests)
        return [call.model_copy(update={"key": self._store.keys.get(call.request, "")}) for call in calls]


def gather_replies(files: Workspace, settings: Settings) -> None:
    """Restores the replies that only the stage records hold, as after `dvc pull`. Call it before replacing those."""
    own, held = Store(files.root), files.stored_plan()
    for path in (*files.root.glob("rounds/*/*/record.json"), *files.winner_folder.glob("[!.]*.json")):
        with suppress(DamagedFile, ValueError):
            for call in _calls_in(read_json(path)):
                key = call.key or _format_1_key(call, held.settings if held else settings, trusted=bool(held))
                if key and not own.get_record(NAMESPACE, key := Path(key).name, ModelCall):
                    own.put_record(NAMESPACE, key, call.model_copy(update={"key": ""}))


def _calls_in(value: Any) -> Iterator[ModelCall]:
    if isinstance(value, dict) and {"request", "reply"} <= value.keys():
        yield ModelCall.model_validate(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _calls_in(item)


def _format_1_key(call: ModelCall, settings: Settings, trusted: bool) -> str | None:
    """The key of a format 1 reply. If DVC has deleted its settings, the current ones serve for the same model."""
    asked = settings.judge if call.request.purpose == "judge" else settings.model
    if call.model in (EXCHANGE, HUMAN):
        return digest(call.model, call.request)
    if not asked.name or not (trusted or call.model.startswith(asked.name)):
        return None
    url = asked.base_url or os.environ.get("OPENAI_BASE_URL", "").strip() or OPENAI
    return digest(asked.name, url.rstrip("/"), call.parameters, call.request)
