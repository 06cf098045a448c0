"""From settings to a model."""

from contextlib import closing

from rewardsmith.config.model_settings import ModelSettings, RequestSettings
from rewardsmith.models.endpoint import Endpoint
from rewardsmith.models.exchange import Exchange
from rewardsmith.models.model import Billed, Model
from rewardsmith.models.served import ServedModel, client_for
from rewardsmith.store.cache import Store, project_root


def connect(
    settings: ModelSettings, requests: RequestSettings, store: Store, billed: Billed = lambda *_: None
) -> Model:
    """Contacts nothing, and needs no key, until it is asked something that `store` cannot answer."""
    if settings.by_file:
        return Exchange(str(settings.name).lower(), project_root() / requests.folder, store)
    return ServedModel(Endpoint.of(settings), requests, store, billed)


def probe(settings: ModelSettings, requests: RequestSettings) -> str:
    """One line on where replies will come from, at no charge. Raises SetupError if none can."""
    if settings.by_file:
        return f"prompts and replies are files in {project_root() / requests.folder}"
    with closing(client_for(Endpoint.of(settings), requests)) as client:
        return client.probe()
