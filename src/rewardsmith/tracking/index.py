"""What was handed to MLflow, kept in the cache so that a lost database can be rebuilt.

Run ids die with the database, so an entry names its parent by the group's key.
"""

from pathlib import Path
from typing import TypeVar

from rewardsmith.records.base import Stored, digest
from rewardsmith.store.cache import Store, project_root


class Parent(Stored):
    """One of our groups, someone else's run, or neither."""

    group: str | None = None
    run_id: str | None = None


class KnownSearch(Stored):
    root: str
    reports: str
    """Both as `portable` gives them."""
    parent: Parent
    content: str
    tags: dict[str, str]
    """Where `content` was made."""


class KnownGroup(Stored):
    name: str
    key: str
    params: dict[str, str]
    metrics: dict[str, float]
    parent: Parent
    artifacts: tuple[str, ...]
    tags: dict[str, str]
    description: str = ""


Entry = TypeVar("Entry", Parent, KnownSearch, KnownGroup)
_SHELVES = {Parent: "mlflow/parents", KnownSearch: "mlflow/searches", KnownGroup: "mlflow/groups"}


def put_record(key: object, entry: Entry) -> None:
    Store.default().put_record(_SHELVES[type(entry)], digest(key), entry)


def get_record(key: object, kind: type[Entry]) -> Entry | None:
    return Store.default().get_record(_SHELVES[kind], digest(key), kind)


def known(kind: type[Entry]) -> list[Entry]:
    """Oldest first."""
    store, namespace = Store.default(), _SHELVES[kind]
    files = sorted((store.root / namespace).glob("*.json"), key=lambda file: file.stat().st_mtime_ns)
    return [entry for file in files if (entry := store.get_record(namespace, file.stem, kind))]


def parent_of(run_id: str | None) -> Parent:
    return get_record(run_id, Parent) or Parent(run_id=run_id)


def portable(path: Path) -> str:
    """Relative to the project's root if it lies there, so that the project can move."""
    path, root = path.resolve(), project_root()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
