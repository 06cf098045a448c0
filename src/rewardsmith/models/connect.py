"""Opens the model that the settings name: a server, a command, or an exchange of files."""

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
