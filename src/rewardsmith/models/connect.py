"""From settings to a model."""

from rewardsmith.config.settings import ModelSettings, RequestSettings
from rewardsmith.models.endpoint import Endpoint
from rewardsmith.models.exchange import Exchange
from rewardsmith.models.model import Model
from rewardsmith.models.served import ServedModel
from rewardsmith.store.cache import Store, project_root


def connect(settings: ModelSettings, requests: RequestSettings, store: Store) -> Model:
    """Contacts nothing, and needs no key, until it is asked something that `store` cannot answer."""
    if settings.by_file:
        return Exchange(str(settings.name).lower(), project_root() / requests.folder, store)
    return ServedModel(Endpoint.of(settings), requests, store)


def probe(settings: ModelSettings, requests: RequestSettings) -> str:
    """One line on where replies will come from, at no charge. Raises SetupError if none can."""
    if settings.by_file:
        return f"prompts and replies are files in {project_root() / requests.folder}"
    from rewardsmith.models.openai_client import Client

    with Client(Endpoint.of(settings), requests) as client:
        return client.probe()
