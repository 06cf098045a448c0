"""The judge: a vision-language model, or a person, that is shown frames of episodes and compares or reviews policies.

No question holds a task score, a success flag or an episode's length. The episodes shown are always a policy's first
ones, so their choice reveals nothing either. An ambiguous answer is parsed as None.
"""

import hashlib
import io
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from importlib.resources import files
from string import Template
from typing import Literal, TypeVar

import numpy as np
from PIL import Image

from rewardsmith.config.model_settings import JudgeSettings
from rewardsmith.errors import SetupError
from rewardsmith.models.exchange import file_question
from rewardsmith.models.model import Model
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import Message, ModelCall, Request
from rewardsmith.records.evaluation import Preference
from rewardsmith.records.ratings import Clip, Question
from rewardsmith.records.requirements import statement
from rewardsmith.records.task import TaskInfo
from rewardsmith.store.cache import Store, result_key
from rewardsmith.tasks.sim.coverage import coverage_set
from rewardsmith.tasks.video import render

MAX_REASON_CHARS = 600
MAX_REVIEW_CHARS = 4000
_MAX_LINE_CHARS = 4000

_SIDE = r"(?:episode |agent |policy )?<?(?P<side>a|b|tie)\b>?"
_LABELLED_SIDE = re.compile(
    r"\b(?:better|winner|answer|verdict|choice)(?: episode| one)?\"? ?(?:[:=]|is:?) ?\"?"
    rf"(?:a (?=tie))?{_SIDE}"
    r"(?!,? ?(?:or|and|/|,) ?[ab]\b)(?= ?(?:$|[^\w ]|because|since))",
    re.IGNORECASE,
)
_BARE_SIDE = re.compile(rf"^{_SIDE}(?= ?(?:$|[-.,;(\u2013\u2014]|because|since))", re.IGNORECASE)
_STATED_SIDE = re.compile(rf"(?:^|[.,;] |so ){_SIDE} (?:(?:is|does|did) better|wins)\b", re.IGNORECASE)


def answer_of(call: ModelCall) -> str:
    """The reply without its thinking, and without a last word that may have been cut in two."""
    if call.finish_reason in ("refusal", "content_filter"):
        return ""
    text = call.reply
    if call.finish_reason == "length" and text[-1:].strip():
        text = "".join(text.rsplit(None, 1)[:-1])
    # Some templates supply the opening tag themselves, and a cut-off reply lacks the closing one.
    text = re.split(r"</think(?:ing)?>", text, flags=re.IGNORECASE)[-1]
    return re.split(r"<think(?:ing)?>", text, flags=re.IGNORECASE)[0].strip()


def read_preference(answer: str) -> tuple[float, str] | None:
    """A's share of the win (1, 0 or 0.5), and the rest of the answer as the reason."""
    lines = plain_lines(re.sub(r":\**\s*\n", ": ", answer))
    for pattern in (_LABELLED_SIDE, _STATED_SIDE, _BARE_SIDE):
        sides = [match["side"].lower() for line in lines for match in pattern.finditer(line)]
        # Only a labelled verdict can overrule an earlier one. Bare letters may be headings.
        if sides and (pattern is _LABELLED_SIDE or len(set(sides)) == 1):
            words = " ".join(line for line in lines if not pattern.fullmatch(line.rstrip(".")))
            return {"a": 1.0, "b": 0.0, "tie": 0.5}[sides[-1]], words[:MAX_REASON_CHARS]
    return None


def read_review(answer: str) -> str | None:
    return answer[:MAX_REVIEW_CHARS] or None


def plain_lines(answer: str) -> list[str]:
    """The answer's lines without markup, leaving out empty ones and code fences."""
    lines = (without_markup(line) for line in answer.splitlines() if not re.fullmatch(r"```\w*", line.strip()))
    return [line for line in lines if line]


def without_markup(line: str) -> str:
    """The line without Markdown markup."""
    return " ".join(re.sub("[*`]", "", line[:_MAX_LINE_CHARS]).split()).lstrip("#>|-\u2022 ")


log = logging.getLogger(__name__)

T = TypeVar("T")

_VALUES_SHOWN = 24
"""Of each field."""
_LEAKING_CORRELATION = 0.999


class Judge:
    """Asks the questions and parses the answers. Raises SetupError at once if the task cannot be rendered."""

    def __init__(self, model: Model, settings: JudgeSettings, task: TaskInfo, store: Store, seed: int) -> None:
        if problem := render.rendering_problem(task.ref.name):
            raise SetupError(f"The judge needs frames. {problem}")
        self.model, self.settings, self.task, self.store, self.seed = model, settings, task, store, seed
        self.viewer = EpisodeViewer(settings, task, store)
        self.calls: list[ModelCall] = []
        """Everything asked so far, retries included."""

    def compare(self, pairs: Sequence[tuple[str, str]], episodes: Mapping[str, str]) -> list[Preference]:
        """One preference for each pair of ids. `episodes` maps each id to the blob of its policy's episodes.

        Models favour one position, so a model sees each pair in both orders, and the pair counts only if both answers
        can be read. In a preference's reason, episode A is `first`.
        """
        ids = dict.fromkeys(id for pair in pairs for id in pair)
        shown = {id: self.store.get_episodes(episodes[id])[0] for id in ids}
        as_a = {id: self.viewer.show("Episode A", shown[id]) for id in ids}
        as_b = {id: self.viewer.show("Episode B", shown[id]) for id in ids}
        opening = judge_prompt("watch", what="one episode each of two agents that were", goal=self.goal_text())
        question = judge_prompt("compare")
        orders = list(pairs)
        if not self.settings.is_person:
            orders += [(second, first) for first, second in pairs]
        requests = [self.request("compare", opening, as_a[a], as_b[b], question) for a, b in orders]
        for request, pair in zip(requests, orders, strict=True):
            self.offer_to_person(request, "compare", *(Clip(episodes=episodes[id]) for id in pair))
        verdicts = self.ask(requests, read_preference)
        preferences = []
        for index, (first, second) in enumerate(pairs):
            straight, share, reason = verdicts[index], None, ""
            if straight and self.settings.is_person:
                share, reason = straight
            elif straight and (swapped := verdicts[index + len(pairs)]):
                share, reason = (straight[0] + 1 - swapped[0]) / 2, straight[1]
            preferences.append(Preference(first=first, second=second, share=share, reason=reason))
        return preferences

    def review(self, episodes: str) -> str | None:
        """What a policy does in the first episode of a blob, and what to change. None if the answer is empty."""
        opening = judge_prompt("watch", what="one episode of an agent that was", goal=self.goal_text())
        shown = self.viewer.show("The episode", self.store.get_episodes(episodes)[0])
        request = self.request("review", opening, shown, judge_prompt("review"))
        self.offer_to_person(request, "review", Clip(episodes=episodes))
        return self.ask([request], read_review)[0]

    def request(self, kind: str, *messages: Message, sample: int = 0) -> Request:
        """A request whose seed depends on the kind of question, and on `sample` where one is asked repeatedly."""
        return Request(purpose="judge", messages=messages, seed=derive_seed(self.seed, kind, sample))

    def offer_to_person(self, request: Request, kind: Literal["score", "compare", "review"], *clips: Clip) -> None:
        """If the judge is a person, puts the question on the rating page."""
        if self.settings.is_person:
            question = Question(kind=kind, clips=clips, task=self.task.ref.fingerprint, seed=self.seed)
            file_question(request, question, self.store)

    def ask(self, requests: Sequence[Request], parse: Callable[[str], T | None]) -> list[T | None]:
        """The parsed answer to each request. None if it could not be parsed, even after a retry."""
        return [attempts[-1] for attempts in self.ask_with_retry(requests, parse, lambda answer: answer is not None)]

    def ask_with_retry(
        self, requests: Sequence[Request], parse: Callable[[str], T], is_complete: Callable[[T], bool]
    ) -> list[list[T]]:
        """For each request its parsed answer, followed by a second one if the first was not complete."""
        attempts = [[parse(answer)] for answer in self._answers(requests)]
        retries = {
            index: Request(
                purpose="judge",
                messages=(*request.messages, judge_prompt("again")),
                seed=derive_seed(request.seed, "again"),
            )
            for index, request in enumerate(requests)
            if not is_complete(attempts[index][0])
        }
        for index, answer in zip(retries, self._answers(list(retries.values())), strict=True):
            attempts[index].append(parse(answer))
        if incomplete := sum(not is_complete(each[-1]) for each in attempts):
            log.warning(
                f"{incomplete} of the judge's {len(requests)} answers could not be read in full, even at a second "
                "try. What is unread counts as missing. If this is common, choose a stronger judge.name."
            )
        return attempts

    @property
    def goal(self) -> str:
        """The task's goal, with its requirements."""
        return "\n".join([self.task.goal, *(f"- {statement(each)}" for each in self.task.requirements)])

    def goal_text(self) -> str:
        """The task's goal, followed by the fields' descriptions if the judge is shown their values."""
        if self.settings.states:
            return f"{self.goal}\n\nWhat the simulator measures:\n{self.fields_text()}"
        return self.goal

    def fields_text(self) -> str:
        shown = (field for field in self.task.fields if field.name in self.viewer.columns)
        return "\n".join(f"- {field.name}: {field.doc}".rstrip(": ") for field in shown)

    def _answers(self, requests: Sequence[Request]) -> list[str]:
        calls = self.model.ask(requests) if requests else []
        self.calls += calls
        return [call.reply.strip() if self.settings.is_person else answer_of(call) for call in calls]


def judge_prompt(name: str, package: str = "rewardsmith.evaluate", **values: str) -> Message:
    """The message in the package's `prompts/<name>.txt`, with its `$placeholders` filled in."""
    template = files(package).joinpath("prompts", f"{name}.txt").read_text(encoding="utf-8")
    return Message(role="user", text=Template(template).substitute(values).strip())


class EpisodeViewer:
    """Turns an episode into a message for the judge: frames and, if the settings ask, the fields' values."""

    def __init__(self, settings: JudgeSettings, task: TaskInfo, store: Store) -> None:
        self._settings, self._task, self._store = settings, task, store

    @cached_property
    def columns(self) -> dict[str, slice]:
        """The fields whose values a judge may be shown."""
        return fields_without_score(self._task, self._store)

    def show(self, title: str, episode: Episode, components: Mapping[str, Array] | None = None) -> Message:
        """The message for one episode. `components` holds the value of each reward component at every step."""
        if self._task.can_terminate:  # An episode's length would then reveal its score, so steps are not numbered.
            steps = np.linspace(0, len(episode), self._settings.frames).round().astype(int).tolist()
            names, when = [f"frame {n + 1}" for n in range(len(steps))], "evenly spaced from its start to its end"
        else:
            steps = render.spaced(episode, self._settings.frames)
            names, when = [f"step {step}" for step in steps], f"at steps {', '.join(map(str, steps))}"
        text = f"{title}, as {len(steps)} frames in order, {when}."
        moments = list(zip(names, steps, strict=True))
        if self._settings.states:
            text += " The simulator measured:"
            text += "".join(f"\n{name}: {self._values(episode.states[step])}" for name, step in moments)
        if components:
            hidden = [each.name for each in self._task.requirements]  # Such a component is the measure, scaled.
            components = {key: each for key, each in components.items() if key not in hidden}
            text += "\n\nWhat the reward's components paid on arriving there:"
            for name, step in moments[1:]:
                values = (f"{key}={each[max(step - 1, 0)]:.3g}" for key, each in components.items())
                text += f"\n{name}: {'; '.join(values)}"
        return Message(role="user", text=text, images=self.frames(episode, steps))

    def frames(self, episode: Episode, steps: Sequence[int]) -> tuple[str, ...]:
        """The blob of a JPEG for each step. Frames are cached, so each is rendered once."""
        keys = {step: self._key(episode, step) for step in steps}
        blobs = {step: blob for step, key in keys.items() if (blob := self._store.get_blob_name("frames", key))}
        if missing := [step for step in keys if step not in blobs]:
            pictures = render.frames(self._task.ref.name, episode, missing, self._settings.frame_px)
            for step, picture in zip(missing, pictures, strict=True):
                jpeg = io.BytesIO()
                Image.fromarray(picture).save(jpeg, "JPEG", quality=90)
                blobs[step] = self._store.put(jpeg.getvalue(), ".jpg")
                self._store.put_blob_name("frames", keys[step], blobs[step])
        return tuple(blobs[step] for step in steps)

    def _key(self, episode: Episode, step: int) -> str:
        # Only the actions so far decide a frame, so all policies share the one at the start.
        actions = hashlib.sha256(episode.actions[:step].tobytes()).hexdigest()
        return result_key(self._task.ref, episode.seed, actions, self._settings.frame_px)

    def _values(self, row: Array) -> str:
        parts = []
        for name, columns in self.columns.items():
            values = row[columns]
            text = ", ".join(f"{value:.3g}" for value in values[:_VALUES_SHOWN])
            more = ", ..." if len(values) > _VALUES_SHOWN else ""
            parts.append(f"{name}={text}" if len(values) == 1 else f"{name}=[{text}{more}]")
        return "; ".join(parts)


def fields_without_score(task: TaskInfo, store: Store) -> dict[str, slice]:
    """`task.columns()` without the fields that would leak the task's score: a success flag, or a requirement's measure.

    A field leaks if it is perfectly correlated with the score on the coverage set. If the score never changes there,
    any field that is always 0 or always 1 could be the success flag, and is left out too.
    """
    if task.measure is None:
        return task.columns()
    coverage = coverage_set(task.ref.name, store)
    states, score = coverage.transitions.next_state, coverage.step_score

    def leaks_score(columns: slice) -> bool:
        if columns.stop - columns.start > 1:
            return False
        values = states[:, columns.start]
        field_varies, score_varies = np.ptp(values) > 0, np.ptp(score) > 0
        if field_varies and score_varies:
            return bool(abs(np.corrcoef(values, score)[0, 1]) > _LEAKING_CORRELATION)
        return not field_varies and not score_varies and values[0] in (0, 1)

    measures = {each.field for each in task.requirements}
    return {name: at for name, at in task.columns().items() if name not in measures and not leaks_score(at)}
