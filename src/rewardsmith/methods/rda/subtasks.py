"""RDA's judge, which splits the goal into subtasks, scores policies on each and revises the list, and its fitness."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.evaluate.evaluator import Evaluator, RatedRound, Ratings, Round, WithSettings
from rewardsmith.evaluate.judge import Judge, judge_prompt
from rewardsmith.methods.rda import answers
from rewardsmith.models.model import Model
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.base import derive_seed
from rewardsmith.records.evaluation import Fitness, SubtaskScore, TrainedCandidate
from rewardsmith.records.plans import EvaluatePlan
from rewardsmith.records.ratings import Clip
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store

Grade = tuple[float, str]
"""A score from 0 to 1, and the judge's reason for it."""

_SCALES = {
    "three_point": "Give 1 if it is done, 0.5 if it is partly done, and 0 if it is not.",
    "continuous": "Give a number from 0 (no progress) to 1 (fully done), telling close attempts apart.",
}
own_prompt = partial(judge_prompt, package="rewardsmith.methods.rda")


def rate_by_subtasks(evaluator: Evaluator, round: Round, plan: EvaluatePlan, model: Model, store: Store) -> RatedRound:
    """Scores the candidates on each subtask, runs `evaluator`, and revises the subtasks by the fittest one's scores."""
    assert plan.judge
    judge = SubtaskJudge(model, plan.judge, plan.task, store, plan.seed)
    subtasks = round.state.subtasks or judge.split_goal()
    scores = judge.score_subtasks(round.entrants, subtasks, plan.limits)
    ratings = evaluator.rate(replace(round, judge=judge, subtask_scores=scores))
    with_fitness = [id for id in scores if id in ratings.fitness]
    fittest = max(with_fitness, key=lambda id: ratings.fitness[id].value, default=round.entrants[0].id)
    return RatedRound(ratings, judge.revise_subtasks(subtasks, scores[fittest]), scores, judge.calls)


class SubtaskFitness(WithSettings):
    """The mean of the judge's subtask scores, leaving out those that could not be read."""

    def rate(self, round: Round) -> Ratings:
        fitness = {}
        for id, subtasks in round.subtask_scores.items():
            if scores := [subtask.score for subtask in subtasks if subtask.score is not None]:
                fitness[id] = Fitness(value=fmean(scores))
        return Ratings(fitness)


class SubtaskJudge(Judge):
    """A judge that can also be asked about subtasks."""

    def split_goal(self) -> tuple[str, ...]:
        """The goal as a list of subtasks. If the judge is a person, or its answer is unreadable, just the goal."""
        whole_goal = (" ".join(self.task.goal.split()),)
        if self.settings.is_person:
            return whole_goal
        # An episode of no steps, to render an initial state. NaN means that the replay is not checked against it.
        unknown_state = np.full((1, sum(field.size for field in self.task.fields)), np.nan)
        scene = Episode(derive_seed(self.seed, "scene"), unknown_state, np.empty((0, self.task.action.size)))
        prompt = own_prompt("split", goal=self.goal, fields=self.fields_text())
        message = prompt.model_copy(update={"images": self.viewer.frames(scene, [0])})
        return self.ask([self.request("split", message)], answers.read_subtasks)[0] or whole_goal

    def score_subtasks(
        self, candidates: Sequence[TrainedCandidate], subtasks: Sequence[str], limits: Limits | None = None
    ) -> dict[str, tuple[SubtaskScore, ...]]:
        """By candidate id, each subtask's mean score over `judge.rollouts` episodes and `judge.repeats` answers."""
        question = own_prompt(
            "score",
            subtasks="\n".join(f"{number}. {subtask}" for number, subtask in enumerate(subtasks, 1)),
            scale=_SCALES[self.settings.scale],
            form="\n".join(f"{number}: <score> - <reason>" for number in range(1, len(subtasks) + 1)),
        )
        repeats = 1 if self.settings.is_person else self.settings.repeats
        ids, requests = [], []
        for candidate in candidates:
            opening = own_prompt("trained", goal=self.goal_text(), code=candidate.code.strip())
            episodes = self.store.get_episodes(candidate.episodes)[: self.settings.rollouts]
            components = self._components(candidate.code, episodes, limits or Limits())
            for index, episode in enumerate(episodes):
                shown = self.viewer.show("The episode", episode, components.get(index))
                for repeat in range(repeats):
                    request = self.request("score", opening, shown, question, sample=repeat)
                    self.offer_to_person(request, "score", Clip(episodes=candidate.episodes, index=index))
                    ids.append(candidate.id)
                    requests.append(request)

        parse = partial(answers.read_scores, subtasks=subtasks)
        replies = self.ask_with_retry(requests, parse, lambda grades: len(grades) == len(subtasks))
        grades: dict[str, list[list[Grade]]] = {candidate.id: [[] for _ in subtasks] for candidate in candidates}
        for id, attempts in zip(ids, replies, strict=True):
            for index, grade in (attempts[0] | attempts[-1]).items():
                grades[id][index].append(grade)
        return {id: tuple(map(self._mean_score, subtasks, by_subtask)) for id, by_subtask in grades.items()}

    def revise_subtasks(self, subtasks: Sequence[str], scores: Sequence[SubtaskScore]) -> tuple[str, ...]:
        """The list with at most one subtask replaced, given one policy's scores. A person is not asked."""
        graded = {score.subtask: score for score in scores if score.score is not None}
        if self.settings.is_person or not graded:
            return tuple(subtasks)
        lines = []
        for number, subtask in enumerate(subtasks, 1):
            score = graded.get(subtask)
            grade = f"grade {score.score:.2f}. {score.reason}" if score else "no grade"
            lines.append(f"{number}. {subtask}\n   {grade}")
        request = self.request("revise", own_prompt("revise", goal=self.goal, grades="\n".join(lines)))
        return self.ask([request], partial(answers.read_revision, subtasks=subtasks))[0] or tuple(subtasks)

    def _components(self, code: str, episodes: Sequence[Episode], limits: Limits) -> dict[int, dict[str, Array]]:
        """The reward's components in each episode, by index. Empty if they are not shown, or the reward breaks."""
        if self.settings.components:
            with suppress(RewardFault), Program(code, self.task, limits) as program:
                return {index: program.components(episode.transitions()) for index, episode in enumerate(episodes)}
        return {}

    def _mean_score(self, subtask: str, grades: Sequence[Grade]) -> SubtaskScore:
        if not grades:
            return SubtaskScore(subtask=subtask, score=None)
        values = [value for value, _ in grades]
        if self.settings.scale == "three_point":
            values = [round(2 * value) / 2 for value in values]
        # The reason for the lowest grade says most about what to fix.
        reasons = [reason for _, reason in sorted(grades, key=lambda grade: grade[0]) if reason]
        return SubtaskScore(subtask=subtask, score=fmean(values), reason=reasons[0] if reasons else "")
