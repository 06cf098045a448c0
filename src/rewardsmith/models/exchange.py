"""A model without a server: prompts are written to a folder, and a person saves each reply beside its prompt."""

import base64
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import count
from pathlib import Path

from rewardsmith.config.files import read_text
from rewardsmith.config.model_settings import HUMAN
from rewardsmith.errors import WaitingForReplies
from rewardsmith.models.model import as_text
from rewardsmith.models.served import NAMESPACE
from rewardsmith.records.base import digest
from rewardsmith.records.calls import ModelCall, Request
from rewardsmith.records.ratings import Question
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_bytes, write_record, write_text

_LISTED = 30


def file_question(request: Request, question: Question, store: Store) -> None:
    """Records which clips `request` is about, so that the rating page can show them if a person is the judge."""
    store.put_record("questions", digest(request), question)


class Exchange:
    """A `Model` whose `ask` raises WaitingForReplies until every prompt has a reply file."""

    def __init__(self, name: str, folder: Path, store: Store) -> None:
        self._name, self._folder, self._store = name, folder, store

    def ask(self, requests: Sequence[Request]) -> list[ModelCall]:
        keys = [digest(self._name, request) for request in requests]
        calls = {key: call for key in keys if (call := self._store.get_record(NAMESPACE, key, ModelCall))}
        new = {key: request for key, request in zip(keys, requests, strict=True) if key not in calls}
        stems = {key: f"{re.sub(r'[^a-z]+', '-', r.purpose.lower())}-{key[:10]}" for key, r in new.items()}
        replies = {key: self._reply(stem) for key, stem in stems.items()}
        # No reply is taken until all are there, so each can be corrected for as long as the search waits.
        if unanswered := {stems[key]: new[key] for key, reply in replies.items() if not reply.strip()}:
            for stem, request in unanswered.items():
                self._write(stem, request)
            raise WaitingForReplies(self._instructions(unanswered))
        for key, reply in replies.items():
            calls[key] = ModelCall(request=new[key], model=self._name, reply=reply)
            self._store.put_record(NAMESPACE, key, calls[key])
            self._archive(stems[key])
        return [calls[key] for key in keys]

    def _reply(self, stem: str) -> str:
        # `answered/` outlasts the cache, so deleting that loses nobody's work.
        paths = [folder / f"{stem}.reply.txt" for folder in (self._folder, self._folder / "answered")]
        return next((read_text(path) for path in paths if path.exists()), "")

    def _archive(self, stem: str) -> None:
        # Only tidiness: an editor or another search may hold the files.
        with suppress(OSError):
            (self._folder / "answered").mkdir(exist_ok=True)
            for path in self._folder.glob(f"{stem}.*"):
                path.replace(self._folder / "answered" / path.name)

    def _write(self, stem: str, request: Request) -> None:
        numbers = count(1)

        def attach(blob: str) -> str:
            name = f"{stem}.image-{next(numbers):02}.jpg"
            write_bytes(self._folder / name, self._store.get(blob))
            return name

        write_text(self._folder / f"{stem}.prompt.txt", as_text(request, attach))
        if self._name == HUMAN:
            write_text(self._folder / f"{stem}.html", self._page(stem, request))
            if question := self._store.get_record("questions", digest(request), Question):
                write_record(self._folder / f"{stem}.question.json", question)

    def _page(self, stem: str, request: Request) -> str:
        import jinja2

        template = files(__package__).joinpath("question.html").read_text(encoding="utf-8")
        images = {
            blob: base64.b64encode(self._store.get(blob)).decode()
            for message in request.messages
            for blob in message.images
        }
        page = jinja2.Template(template, autoescape=True)
        return page.render(messages=request.messages, images=images, reply=self._folder / f"{stem}.reply.txt")

    def _instructions(self, unanswered: Mapping[str, Request]) -> str:
        if self._name == HUMAN:
            suffix, how = "html", "Open each page in a browser, and save your answer"
            if any((self._folder / f"{stem}.question.json").exists() for stem in unanswered):
                how = f"Answer with `rewardsmith rate FOLDER`, giving the search's folder. Or {how.lower()}"
        else:
            pictured = any(message.images for request in unanswered.values() for message in request.messages)
            attach = " with the images it names" if pictured else ""
            suffix, how = "prompt.txt", f"Paste each prompt into a new chat{attach}, and save the whole reply"
        lines = [f"  {stem}.{suffix} -> {stem}.reply.txt" for stem in unanswered]
        if len(lines) > _LISTED:
            lines[_LISTED:] = [f"  and {len(lines) - _LISTED} more, named in the same way"]
        wanted = "1 reply" if len(unanswered) == 1 else f"{len(unanswered)} replies"
        head = f"Waiting for {wanted} in {self._folder}. {how} beside it, as UTF-8 text:"
        return "\n".join([head, *lines, "Then run the same command again."])
