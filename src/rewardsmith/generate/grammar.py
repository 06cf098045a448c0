"""The proposer that needs no language model: it composes, mutates and crosses reward terms.

Its priors hold for any task: an effector approaches objects, objects go to goals, later stages are worth more, and
flags are milestones. Each requirement gets a term of its own. Selection does the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from rewardsmith import plugins
from rewardsmith.generate.proposer import Proposal, ProposalRequest
from rewardsmith.generate.requirements import OUTLINES, RequirementTerms
from rewardsmith.generate.splice import splice
from rewardsmith.generate.stages import STRATEGIES, Stages
from rewardsmith.generate.terms import (
    Feature,
    Recipe,
    Term,
    TermForm,
    features,
    milestone_bonus,
    milestone_progress,
    success_may_end_episodes,
)
from rewardsmith.models.model import Model
from rewardsmith.records.candidates import Brief
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked

T = TypeVar("T")
Template = Callable[[Generator], Recipe]
TRIES = 30
"""Attempts at a reward that differs from every earlier one."""
MAX_TERMS = 10


def _pick(rng: Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


class Grammar:
    """Writes fresh rewards from templates, and children by editing their parents. The seed fixes each one."""

    def __init__(self, plan: GeneratePlan, model: Model | None = None) -> None:
        self.task = plan.task
        self.writes_observation = plan.generate.observation
        self.features = features(plan.task)
        self.approaches = self._distances("effector", "object")
        self.deliveries = self._distances("object", "goal")
        self.arrivals = self._distances("effector", "goal")
        self.flags = [s for s in self.features if s.family == "flag"]
        self.stages = Stages.of(plan.task) if plan.task.action.kind == "box" else None
        self.limits = RequirementTerms(plan.task, plan.steered) if plan.task.requirements else None

    def propose(self, requests: Sequence[ProposalRequest], state: SearchState) -> list[Proposal]:
        seen = {member.code for member in state.members.values()}
        proposals: list[Proposal] = []
        for request in requests:
            rng = np.random.default_rng(request.seed)
            turn = len(state.members) + len(proposals)
            for attempt in range(TRIES):
                proposal = self._write(request.brief, state, turn, attempt, rng)
                if proposal.reply not in seen:
                    break
            seen.add(proposal.reply)
            proposals.append(proposal)
        return proposals

    def _code(self, recipe: Recipe, rng: Generator) -> str:
        if self.writes_observation and ("def observation" not in recipe.code() or rng.random() < 0.3):
            hook = plugins.load("hooks", "generate.observation")
            recipe = replace(recipe, closing=hook.random_observation(self.task, self.features, rng))
        return recipe.code()

    def _write(self, brief: Brief, state: SearchState, turn: int, attempt: int, rng: Generator) -> Proposal:
        """A crossover, an edit of the parent or a fresh reward. `attempt` counts the repeats that came before it."""
        parents = [state.members[id] for id in brief.parents]
        if len(parents) > 1 and (crossed := splice(parents[0].code, parents[1].code, rng)):
            return Proposal(crossed)
        recipe = Recipe.read(parents[0].code) if parents and brief.operator != "different" else None
        if recipe and parents[0].evaluation.diagnoses:
            return Proposal(self._code(self._fix_diagnoses(recipe, parents[0], rng), rng))
        out_of_fresh_rewards = attempt >= TRIES // 2
        if recipe and (out_of_fresh_rewards or self._is_worth_editing(parents[0], state)):
            for _ in range(1 if brief.operator == "mutate" else int(rng.integers(1, 3))):
                recipe = _pick(rng, self._edits(brief))(recipe, rng)
            return Proposal(self._code(recipe, rng))
        if self.limits:
            idea, recipe = self._within_limits(self.limits, turn, attempt, rng)
        else:
            idea, recipe = self._for_goal(turn, attempt, rng)
        return Proposal(self._code(recipe, rng), idea=idea, ignores_parents=bool(parents))

    def _is_worth_editing(self, parent: EvaluatedCandidate, state: SearchState) -> bool:
        """Whether to edit the parent, rather than to write a fresh reward.

        With stages or requirements, editing a faulty parent does no better than an untried template, even when its
        findings choose the edit. But users who give a reward want it built on.
        """
        if _all_fitness_is_zero(state):
            return False
        user_gave_one = any(member.brief.operator == "given" for member in state.members.values())
        return user_gave_one or not (parent.evaluation.findings and (self.stages or self.limits))

    def _within_limits(self, limits: RequirementTerms, turn: int, attempt: int, rng: Generator) -> tuple[str, Recipe]:
        """A fresh reward for a task with requirements. Where they do not teach the goal, the usual terms do."""
        has_roles = bool(self.stages or self.deliveries or self.arrivals)
        if not (has_roles or (self.task.has_success_test and (turn % 2 or not limits.states_goal))):
            return limits.fresh(Recipe(), turn + attempt, rng)
        # The goal is the harder part, so each of its strategies is tried before the limits' terms vary.
        strategy = turn + attempt
        idea, goal = self._for_goal(strategy, strategy, rng)
        outline = 0 if strategy < len(STRATEGIES) else int(rng.integers(len(OUTLINES)))
        return idea, limits.fresh(goal, outline, rng)[1]

    def _for_goal(self, turn: int, attempt: int, rng: Generator) -> tuple[str, Recipe]:
        """A fresh reward for the task's goal alone, and its idea."""
        if not self.stages:
            return "", self._fresh(turn, rng)
        # Each strategy is tried with its own weights before any gets random ones.
        first_pass = attempt < len(STRATEGIES)
        index = attempt if first_pass else (turn + attempt) % len(STRATEGIES)
        idea, weights = list(STRATEGIES.items())[index]
        factors = (1.0,) if first_pass else (0.5, 1.0, 2.0)
        return idea, self.stages.recipe({name: weight * _pick(rng, factors) for name, weight in weights.items()})

    # Fresh rewards

    def _fresh(self, turn: int, rng: Generator) -> Recipe:
        """A reward without a parent. `turn` picks the template, so that a round is spread over them."""
        templates: list[Template] = []
        if self.flags and self.approaches + self.arrivals:
            templates += [self._milestones] * 2
        if self.approaches and self.deliveries:
            templates += 2 * [partial(self._carry, approach) for approach in self.approaches]
        templates[2:2] = [partial(self._arrive, arrival) for arrival in self.arrivals]
        if not templates:
            likeliest = [s for s in self.features if s.family in ("distance", "quantity", "flag")]
            likeliest.sort(key=lambda s: (s.family != "distance", s.fields[0].kind != "velocity"))
            # The two likeliest features are tried in each of their first forms before random mixtures.
            pairs = [(s, form) for s in likeliest[:2] for form in s.forms[:3] if form.name != "low"]
            templates += [partial(self._one_feature, feature, form) for feature, form in pairs]
            templates += [self._keep_small, self._random_terms]
        return templates[turn % len(templates)](rng)

    def _carry(self, approach: Feature, rng: Generator) -> Recipe:
        delivery = _pick(rng, self.deliveries)
        recipe = Recipe().plus(approach, _pick(rng, approach.forms[:2]), 1.0)
        recipe = recipe.plus(delivery, _pick(rng, delivery.forms[:3]), _pick(rng, (2.0, 3.0, 5.0)))
        return self._with_time(recipe, rng)

    def _arrive(self, arrival: Feature, rng: Generator) -> Recipe:
        recipe = Recipe().plus(arrival, _pick(rng, arrival.forms[:2]), 1.0)
        if rng.random() < 0.5:
            recipe = recipe.plus(arrival, arrival.form("close"), _pick(rng, (1.0, 2.0)))
        return self._with_time(recipe, rng)

    def _milestones(self, rng: Generator) -> Recipe:
        """A reward for visiting things in the order in which they were declared. Each flag opens the next leg."""
        recipe, pace = Recipe(), _pick(rng, (0.5, 1.0, 2.0))
        for i, flag in enumerate(self.flags):
            recipe = recipe.plus(flag, milestone_bonus(self.flags, i), _pick(rng, (1.0, 1.0 + i)))
        legs = (self.approaches + self.arrivals)[: len(self.flags) + 1]
        for i, leg in enumerate(legs):
            if rng.random() < 0.8:
                recipe = recipe.plus(leg, milestone_progress(self.flags, legs, i), pace)
        return self._with_time(recipe, rng, scale=0.01)

    def _one_feature(self, feature: Feature, form: TermForm, rng: Generator) -> Recipe:
        recipe = self._with_time(Recipe().plus(feature, form, 1.0), rng)
        varied = self._add(recipe, rng, weight=0.05) if rng.random() < 0.5 else recipe
        # A small term must not replace the main one or the cost of time: without that cost, lingering pays.
        return varied if len(varied.terms) > len(recipe.terms) else recipe

    def _keep_small(self, rng: Generator) -> Recipe:
        """A reward for keeping numbers near zero, angles above all."""
        recipe = Recipe()
        for feature in self.features:
            if feature.family == "quantity" and (feature.fields[0].kind == "angle" or rng.random() < 0.3):
                recipe = recipe.plus(feature, feature.form("small"), _pick(rng, (0.2, 0.5)))
        return self._with_time(recipe, rng) if recipe.terms else self._random_terms(rng)

    def _random_terms(self, rng: Generator) -> Recipe:
        recipe = self._add(self._add(Recipe(), rng, 1.0), rng, 0.5)
        if not any(feature and feature.fields for feature in map(self._feature_of, recipe.terms)):
            # Effort and time alone say nothing about the task.
            feature = _pick(rng, [feature for feature in self.features if feature.fields])
            recipe = recipe.plus(feature, _pick(rng, feature.forms), 1.0)
        return self._with_time(recipe, rng)

    def _with_time(self, recipe: Recipe, rng: Generator, scale: float = 1.0) -> Recipe:
        """Adds a term per step if episodes can end early: a cost on a task with a success test, else a bonus.

        If random actions soon end an episode, that may be a crash, which a cost would invite. Then either is drawn.
        """
        crashes = 0 < self.task.pace.episode_steps < self.task.episode_steps / 2
        for time in (s for s in self.features if s.family == "time"):
            hurry = success_may_end_episodes(self.task) and not (crashes and rng.random() < 0.5)
            form = time.form("cost" if hurry else "bonus")
            return recipe.plus(time, form, scale * _pick(rng, (0.5, 1.0, 2.0)))
        return recipe

    # Edits

    def _edits(self, brief: Brief) -> list[Callable[[Recipe, Generator], Recipe]]:
        structure: list[Callable[[Recipe, Generator], Recipe]] = [self._change_form, self._add, self._drop]
        if brief.operator == "weights":
            return [self._reweigh]
        return structure if brief.operator == "structure" else [self._reweigh, self._reweigh, *structure]

    def _reweigh(self, recipe: Recipe, rng: Generator) -> Recipe:
        return recipe.scaled(_pick(rng, recipe.terms).name, _pick(rng, (1 / 3, 0.5, 2.0, 3.0)))

    def _change_form(self, recipe: Recipe, rng: Generator) -> Recipe:
        term = _pick(rng, recipe.terms)
        feature = self._feature_of(term)
        if feature is None or (self.limits and term.name in self.limits.requirements):
            return self._reweigh(recipe, rng)
        return recipe.without(term.name).plus(feature, _pick(rng, feature.forms), term.weight)

    def _add(self, recipe: Recipe, rng: Generator, weight: float | None = None) -> Recipe:
        if len(recipe.terms) >= MAX_TERMS:
            return self._drop(recipe, rng)
        favoured = self.approaches + self.deliveries + self.arrivals + self.flags
        feature = _pick(rng, self.features + 2 * favoured)
        weight = weight or _pick(rng, (0.3, 1.0) if feature in favoured else (0.03, 0.1, 0.3))
        return recipe.plus(feature, _pick(rng, feature.forms), weight)

    def _drop(self, recipe: Recipe, rng: Generator) -> Recipe:
        if len(recipe.terms) < 3:
            return self._add(recipe, rng)
        name = _pick(rng, recipe.terms).name
        return self._reweigh(recipe, rng) if self.limits and name in self.limits.requirements else recipe.without(name)

    def _fix_diagnoses(self, recipe: Recipe, parent: EvaluatedCandidate, rng: Generator) -> Recipe:
        """The recipe with a fix for each of the parent's diagnoses, such as `dead_factor` or `flooding`."""
        faults = parent.evaluation.diagnoses
        if dead := faults.get("dead_factor"):
            recipe = recipe.without(dead[0])
            return recipe if len(recipe.terms) > 1 else self._add(recipe, rng, 1.0)
        if "plateau" in faults or "poor_fit" in faults:
            covered = [self._feature_of(term) for term in recipe.terms]
            missing = [term for term in self._fresh(0, rng).terms if self._feature_of(term) not in covered]
            if missing and recipe.parameters == Recipe().parameters:
                return replace(recipe, terms=(*recipe.terms, missing[0]))
            return self._add(recipe, rng, 1.0)
        fixed = recipe.without(*faults.get("misunderstanding", ()), *faults.get("flooding", ()))
        for term in recipe.terms:
            feature = self._feature_of(term)
            if feature and term.name in faults.get("flooding", ()):
                for form in [form for form in feature.forms if not form.recurring][:1]:
                    fixed = fixed.plus(feature, form, term.weight)
        if "weak_shaping" in faults or len(fixed.terms) < 2:
            known = {term.name for term in fixed.terms}
            extra = [term for term in self._fresh(0, rng).terms if term.name not in known]
            if recipe.parameters == Recipe().parameters:
                return replace(fixed, terms=(*fixed.terms, *extra))
            return self._add(fixed, rng, 1.0)
        return fixed

    def _feature_of(self, term: Term) -> Feature | None:
        return next((s for s in self.features if s.name == term.name.rpartition("_")[0]), None)

    def _distances(self, *roles: str) -> list[Feature]:
        return [s for s in self.features if s.family == "distance" and s.roles == roles]


def _all_fitness_is_zero(state: SearchState) -> bool:
    """Whether candidates were rated and all got 0, so that no parent is worth building on."""
    fitness = [member.fitness for member in ranked(state.members.values())]
    return bool(fitness) and not any(fitness)
