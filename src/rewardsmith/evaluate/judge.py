"""Asks a vision-language model, or a person, what policies do.

No question holds a task score, a success flag or an episode's length, and the episodes shown are always the first ones.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from statistics import fmean
from string import Template
from typing import Literal, TypeVar

import numpy as np

from rewardsmith.config.model_settings import JudgeSettings
from rewardsmith.errors import RewardFault, SetupError
from rewardsmith.evaluate import judge_answers as answers
from rewardsmith.evaluate.judge_frames import Viewer
from rewardsmith.models.exchange import file_question
from rewardsmith.models.model import Model
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import Message, ModelCall, Request
from rewardsmith.records.evaluation import Preference, SubtaskScore, TrainedCandidate
from rewardsmith.records.ratings import Clip, Question
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.video import film

log = logging.getLogger(__name__)

T = TypeVar("T")

_SCALES = {
    "three_point": "Give 1 if it is done, 0.5 if it is partly done, and 0 if it is not.",
    "continuous": "Give a number from 0 (no progress) to 1 (fully done), telling close attempts apart.",
}


class Judge:
    """Raises SetupError at once if the task cannot be rendered."""

    def __init__(self, model: Model, settings: JudgeSettings, task: TaskInfo, store: Store, seed: int) -> None:
        if problem := film.rendering_problem(task.ref.name):
            raise SetupError(f"The judge needs frames. {problem}")
        self._model, self._settings, self._task, self._store, self._seed = model, settings, task, store, seed
        self._viewer = Viewer(settings, task, store)
        self._human = settings.is_person
        self.calls: list[ModelCall] = []
        """Everything asked so far, second tries included."""

    def split_goal(self) -> tuple[str, ...]:
        """The goal as subtasks (RDA, arXiv 2606.01672). For a person, or if unreadable, the goal alone."""
        whole = (" ".join(self._task.goal.split()),)
        if self._human:
            return whole
        # A start with no actions, and no recorded state to hold the replay to.
        unknown = np.full((1, sum(field.size for field in self._task.fields)), np.nan)
        start = Episode(derive_seed(self._seed, "scene"), unknown, np.empty((0, self._task.action.size)))
        prompt = _prompt("split", goal=self._task.goal, fields=self._fields())
        message = prompt.model_copy(update={"images": self._viewer.frames(start, [0])})
        return self._ask([self._request("split", message)], answers.read_subtasks)[0] or whole

    def score_subtasks(
        self, entrants: Sequence[TrainedCandidate], subtasks: Sequence[str], limits: Limits | None = None
    ) -> dict[str, tuple[SubtaskScore, ...]]:
        """By entrant, each subtask's mean over the readable answers to all rollouts and repeats."""
        question = _prompt(
            "score",
            subtasks="\n".join(f"{number}. {subtask}" for number, subtask in enumerate(subtasks, 1)),
            scale=_SCALES[self._settings.scale],
            form="\n".join(f"{number}: <score> - <reason>" for number in range(1, len(subtasks) + 1)),
        )
        owners, requests = [], []
        for entrant in entrants if subtasks else ():
            opening = _prompt("trained", goal=self._goal(), code=entrant.code.strip())
            episodes = self._store.get_episodes(entrant.episodes)[: self._settings.rollouts]
            paid = self._paid(entrant.code, episodes, limits or Limits())
            for index, episode in enumerate(episodes):
                shown = self._viewer.show("The episode", episode, paid.get(index))
                for repeat in range(1 if self._human else self._settings.repeats):
                    owners.append(entrant.id)
                    requests.append(self._request("score", opening, shown, question, sample=repeat))
                    self._offer(requests[-1], "score", Clip(episodes=entrant.episodes, index=index))
        read = partial(answers.read_scores, subtasks=subtasks)
        tries = self._tries(requests, read, lambda sheet: len(sheet) == len(subtasks))
        sheets: dict[str, list[dict[int, tuple[float, str]]]] = {entrant.id: [] for entrant in entrants}
        for owner, both in zip(owners, tries, strict=True):
            sheets[owner].append(both[0] | both[-1])
        return {
            id: tuple(
                self._mean(subtask, [sheet[index] for sheet in own if index in sheet])
                for index, subtask in enumerate(subtasks)
            )
            for id, own in sheets.items()
        }

    def revise_subtasks(self, subtasks: Sequence[str], scores: Sequence[SubtaskScore]) -> tuple[str, ...]:
        """The list with at most one entry replaced, given one policy's scores. A person is not asked."""
        graded = {score.subtask: score for score in scores if score.score is not None}
        if self._human or not graded:
            return tuple(subtasks)
        lines = []
        for number, subtask in enumerate(subtasks, 1):
            score = graded.get(subtask)
            grade = f"grade {score.score:.2f}. {score.reason}" if score else "no grade"
            lines.append(f"{number}. {subtask}\n   {grade}")
        request = self._request("revise", _prompt("revise", goal=self._task.goal, grades="\n".join(lines)))
        return self._ask([request], partial(answers.read_revision, subtasks=subtasks))[0] or tuple(subtasks)

    def compare(self, pairs: Sequence[tuple[str, str]], episodes: Mapping[str, str]) -> list[Preference]:
        """One preference per pair, from each policy's first episode. In its reason, A is `first`.

        A model sees both orders and counts only if both answers can be read, since one alone would carry its
        liking for a position.
        """
        ids = dict.fromkeys(id for pair in pairs for id in pair)
        firsts = {id: self._store.get_episodes(episodes[id])[0] for id in ids}
        as_a, as_b = ({id: self._viewer.show(f"Episode {side}", firsts[id]) for id in ids} for side in "AB")
        opening = _prompt("watch", what="one episode each of two agents that were", goal=self._goal())
        question = _prompt("compare")
        orders = [*pairs, *(() if self._human else ((second, first) for first, second in pairs))]
        requests = [self._request("compare", opening, as_a[a], as_b[b], question) for a, b in orders]
        for request, pair in zip(requests, orders, strict=True):
            self._offer(request, "compare", *(Clip(episodes=episodes[id]) for id in pair))
        verdicts = self._ask(requests, answers.read_preference)
        preferences = []
        for index, (first, second) in enumerate(pairs):
            straight, share, reason = verdicts[index], None, ""
            if straight and self._human:
                share, reason = straight
            elif straight and (swapped := verdicts[index + len(pairs)]):
                share, reason = (straight[0] + 1 - swapped[0]) / 2, straight[1]
            preferences.append(Preference(first=first, second=second, share=share, reason=reason))
        return preferences

    def review(self, entrant: TrainedCandidate) -> str | None:
        """What the policy does in its first episode, and what to change."""
        opening = _prompt("watch", what="one episode of an agent that was", goal=self._goal())
        shown = self._viewer.show("The episode", self._store.get_episodes(entrant.episodes)[0])
        request = self._request("review", opening, shown, _prompt("review"))
        self._offer(request, "review", Clip(episodes=entrant.episodes))
        return self._ask([request], answers.read_review)[0]

    def _paid(self, code: str, episodes: Sequence[Episode], limits: Limits) -> dict[int, dict[str, Array]]:
        """Each episode's components, if they are to be shown. A reward that breaks is judged by its frames alone."""
        if self._settings.components:
            with suppress(RewardFault), Program(code, self._task, limits) as program:
                return {index: program.components(episode.transitions()) for index, episode in enumerate(episodes)}
        return {}

    def _offer(self, request: Request, kind: Literal["score", "compare", "review"], *clips: Clip) -> None:
        """Lets a person answer on the rating page."""
        if self._human:
            question = Question(kind=kind, clips=clips, task=self._task.ref.fingerprint, seed=self._seed)
            file_question(request, question, self._store)

    def _request(self, kind: str, *messages: Message, sample: int = 0) -> Request:
        return Request(purpose="judge", messages=messages, seed=derive_seed(self._seed, kind, sample))

    def _ask(self, requests: Sequence[Request], read: Callable[[str], T | None]) -> list[T | None]:
        return [tries[-1] for tries in self._tries(requests, read, lambda answer: answer is not None)]

    def _tries(
        self, requests: Sequence[Request], read: Callable[[str], T], whole: Callable[[T], bool]
    ) -> list[list[T]]:
        """Each request's reading, and a second one where the first was not whole."""
        tries = [[read(answer)] for answer in self._answers(requests)]
        again = {
            index: Request(purpose="judge", messages=(*r.messages, _prompt("again")), seed=derive_seed(r.seed, "again"))
            for index, r in enumerate(requests)
            if not whole(tries[index][0])
        }
        for index, answer in zip(again, self._answers(list(again.values())), strict=True):
            tries[index].append(read(answer))
        if lost := sum(not whole(readings[-1]) for readings in tries):
            log.warning(
                f"{lost} of the judge's {len(requests)} answers could not be read in full, even at a second "
                "try. What is unread counts as missing. If this is common, choose a stronger judge.name."
            )
        return tries

    def _answers(self, requests: Sequence[Request]) -> list[str]:
        calls = self._model.ask(requests) if requests else []
        self.calls += calls
        return [call.reply.strip() if self._human else answers.answer_of(call) for call in calls]

    def _mean(self, subtask: str, grades: Sequence[tuple[float, str]]) -> SubtaskScore:
        if not grades:
            return SubtaskScore(subtask=subtask, score=None)
        coarse = self._settings.scale == "three_point"
        score = fmean(round(2 * value) / 2 if coarse else value for value, _ in grades)
        # The reason for the lowest grade says most about what to mend.
        reasons = [reason for _, reason in sorted(grades, key=lambda grade: grade[0]) if reason]
        return SubtaskScore(subtask=subtask, score=score, reason=reasons[0] if reasons else "")

    def _goal(self) -> str:
        legend = f"\n\nWhat the simulator measures:\n{self._fields()}" if self._settings.states else ""
        return self._task.goal + legend

    def _fields(self) -> str:
        shown = (field for field in self._task.fields if field.name in self._viewer.columns)
        return "\n".join(f"- {field.name}: {field.doc}".rstrip(": ") for field in shown)


def _prompt(name: str, **values: str) -> Message:
    template = files("rewardsmith.evaluate").joinpath("prompts", f"{name}.txt").read_text(encoding="utf-8")
    return Message(role="user", text=Template(template).substitute(values).strip())
