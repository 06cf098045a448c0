"""Proposes rewards without a language model, by composing, mutating and crossing terms.

Its priors hold for any task: an effector approaches things, objects go to goals, later stages are worth
more, and flags are milestones. Fitness does the rest.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from rewardsmith.generate import milestones
from rewardsmith.generate.proposer import Proposal, ProposalRequest
from rewardsmith.generate.recipe import Recipe, Term
from rewardsmith.generate.splice import splice
from rewardsmith.generate.stages import REMEDIES, STRATEGIES, Stages
from rewardsmith.generate.terms import Form, Subject, difference, subjects
from rewardsmith.generate.tuning import tuned
from rewardsmith.models.model import Model
from rewardsmith.records.candidates import Brief
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked

T = TypeVar("T")
Outline = Callable[[Generator], Recipe]
TRIES = 30
FRESH_EVERY = 3
"""One child in this many leaves its parent's findings aside, so that other strategies still get their turn."""
MOST_TERMS = 10
MOST_OBSERVED = 256


def _pick(rng: Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


class Grammar:
    def __init__(self, plan: GeneratePlan, model: Model | None = None) -> None:
        self.task, self.observes, self.tunes = plan.task, plan.generate.observation, plan.generate.tune_weights
        self.subjects = subjects(plan.task)
        self.approaches = self._distances("effector", "object")
        self.deliveries = self._distances("object", "goal")
        self.arrivals = self._distances("effector", "goal")
        self.flags = [s for s in self.subjects if s.family == "flag"]
        self.stages = Stages.of(plan.task) if plan.task.action.kind == "box" else None

    def propose(self, orders: Sequence[ProposalRequest], state: SearchState) -> list[Proposal]:
        seen = {member.code for member in state.members.values()}
        drafts: list[Proposal] = []
        for order in orders:
            rng = np.random.default_rng(order.seed)
            answers = self._answers(order.brief, state, rng) if len(drafts) % FRESH_EVERY < FRESH_EVERY - 1 else ()
            turn = len(state.members) + len(drafts)
            tries = (self._write(order.brief, state, turn, attempt, rng) for attempt in range(TRIES))
            for idea, recipe in chain(answers, tries):
                draft = Proposal(recipe if isinstance(recipe, str) else self._code(recipe, rng), idea=idea)
                if draft.reply not in seen:
                    break
            seen.add(draft.reply)
            drafts.append(draft)
        return drafts

    def _code(self, recipe: Recipe, rng: Generator) -> str:
        if self.observes and ("def observation" not in recipe.code() or rng.random() < 0.3):
            recipe = replace(recipe, closing=self._observation(rng))
        return recipe.code()

    def _write(
        self, brief: Brief, state: SearchState, turn: int, attempt: int, rng: Generator
    ) -> tuple[str, Recipe | str]:
        """An idea in words, if there is one, and the reward."""
        parents = [state.members[id] for id in brief.parents]
        if len(parents) > 1 and (crossed := splice(parents[0].code, parents[1].code, rng)):
            return "", crossed
        recipe = Recipe.read(parents[0].code) if parents and brief.operator != "different" else None
        if recipe and parents[0].evaluation.diagnoses:
            return "", self._mend(recipe, parents[0], rng)
        # Beside answers and tuned weights, a staged reward's random edits do not earn their steps.
        guided = recipe and (parents[0].evaluation.findings or (self.tunes and brief.operator == "refine"))
        if recipe and not _flat(state) and not (self.stages and guided):
            for _ in range(1 if brief.operator == "mutate" else int(rng.integers(1, 3))):
                recipe = _pick(rng, self._edits(brief))(recipe, rng)
            return "", recipe
        if not self.stages:
            return "", self._fresh(turn, rng)
        # Each strategy comes up as it is written before chance takes over.
        idea, weights = [*STRATEGIES.items()][
            (attempt if attempt < len(STRATEGIES) else turn + attempt) % len(STRATEGIES)
        ]
        factors = (1.0,) if attempt < len(STRATEGIES) else (0.5, 1.0, 2.0)
        return idea, self.stages.recipe({name: weight * _pick(rng, factors) for name, weight in weights.items()})

    def _answers(self, brief: Brief, state: SearchState, rng: Generator) -> Iterator[tuple[str, Recipe]]:
        """Edits for what was found wrong with the parent: the likeliest for each finding first."""
        parent = state.members[brief.parents[0]] if brief.operator == "refine" and brief.parents else None
        if not (parent and (recipe := Recipe.read(parent.code))):
            return
        kinds = [finding.kind for finding in parent.evaluation.findings]
        if self.stages and (weights := self.stages.read(recipe)):
            staged = self.stages.recipe
            by_kind = [[(idea, staged(edit(weights))) for idea, edit in REMEDIES.get(kind, ())] for kind in kinds]
        else:
            by_kind = [list(self._plain_answers(kind, recipe, rng)) for kind in kinds]
        if self.tunes and ("still_improving" in kinds or parent.fitness):
            by_kind.append(
                [("Keep the terms, and tune their weights.", tuned(recipe, state, int(rng.integers(2**31))))]
            )
        yield from filter(None, chain(*zip_longest(*by_kind)))

    def _plain_answers(self, kind: str, recipe: Recipe, rng: Generator) -> Iterator[tuple[str, Recipe]]:
        """For a reward that is not made of stages, such as a user's own."""
        legs = self.approaches[-1:] if kind == "object_unreached" else (self.deliveries or self.arrivals)[:1]
        heaviest = max(term.weight for term in recipe.terms)
        for leg in legs if kind in REMEDIES else ():
            form = leg.form("close" if kind == "does_not_stay" else "distance")
            yield f"Pay more for `{leg.name}`.", recipe.plus(leg, form, 2 * heaviest)
        for time in (s for s in self.subjects if s.family == "time" and kind in ("ends_early", "runs_out_of_time")):
            form = time.form("bonus" if kind == "ends_early" else "cost")
            yield f"Give each step a {form.name}.", recipe.without("time_cost", "time_bonus").plus(time, form, heaviest)
        if kind == "no_better_than_idle":
            yield "Start afresh.", self._fresh(int(rng.integers(TRIES)), rng)

    # Fresh rewards

    def _fresh(self, turn: int, rng: Generator) -> Recipe:
        """Takes the outlines in turn, so that a round is spread over them."""
        outlines: list[Outline] = []
        if self.flags and self.approaches + self.arrivals:
            outlines += [self._milestones] * 2
        if self.approaches and self.deliveries:
            outlines += 2 * [partial(self._carry, approach) for approach in self.approaches]
        outlines[2:2] = [partial(self._arrive, arrival) for arrival in self.arrivals]
        if not outlines:
            leads = [s for s in self.subjects if s.family in ("distance", "quantity", "flag")]
            leads.sort(key=lambda s: (s.family != "distance", s.fields[0].kind != "velocity"))
            # Each lead comes up with each of its first forms before chance takes over.
            pairs = [(s, form) for s in leads[:2] for form in s.forms[:3] if form.name != "low"]
            outlines += [partial(self._pursue, subject, form) for subject, form in pairs]
            outlines += [self._steady, self._anything]
        return outlines[turn % len(outlines)](rng)

    def _carry(self, approach: Subject, rng: Generator) -> Recipe:
        delivery = _pick(rng, self.deliveries)
        recipe = Recipe().plus(approach, _pick(rng, approach.forms[:2]), 1.0)
        recipe = recipe.plus(delivery, _pick(rng, delivery.forms[:3]), _pick(rng, (2.0, 3.0, 5.0)))
        return self._with_time(recipe, rng)

    def _arrive(self, arrival: Subject, rng: Generator) -> Recipe:
        recipe = Recipe().plus(arrival, _pick(rng, arrival.forms[:2]), 1.0)
        if rng.random() < 0.5:
            recipe = recipe.plus(arrival, arrival.form("close"), _pick(rng, (1.0, 2.0)))
        return self._with_time(recipe, rng)

    def _milestones(self, rng: Generator) -> Recipe:
        """Visits things in the order in which they were declared. Each flag opens the next leg."""
        recipe, pace = Recipe(), _pick(rng, (0.5, 1.0, 2.0))
        for i, flag in enumerate(self.flags):
            recipe = recipe.plus(flag, milestones.gained(self.flags, i), _pick(rng, (1.0, 1.0 + i)))
        legs = (self.approaches + self.arrivals)[: len(self.flags) + 1]
        for i, leg in enumerate(legs):
            if rng.random() < 0.8:
                recipe = recipe.plus(leg, milestones.progress(self.flags, legs, i), pace)
        return self._with_time(recipe, rng, scale=0.01)

    def _pursue(self, subject: Subject, form: Form, rng: Generator) -> Recipe:
        recipe = self._with_time(Recipe().plus(subject, form, 1.0), rng)
        varied = self._add(recipe, rng, weight=0.05) if rng.random() < 0.5 else recipe
        # A small term must not replace the lead or the cost of time: without that cost, lingering pays.
        return varied if len(varied.terms) > len(recipe.terms) else recipe

    def _steady(self, rng: Generator) -> Recipe:
        """Keeps things near zero, angles above all."""
        recipe = Recipe()
        for subject in self.subjects:
            if subject.family == "quantity" and (subject.fields[0].kind == "angle" or rng.random() < 0.3):
                recipe = recipe.plus(subject, subject.form("small"), _pick(rng, (0.2, 0.5)))
        return self._with_time(recipe, rng) if recipe.terms else self._anything(rng)

    def _anything(self, rng: Generator) -> Recipe:
        recipe = self._add(self._add(Recipe(), rng, 1.0), rng, 0.5)
        if not any(subject and subject.fields for subject in map(self._subject_of, recipe.terms)):
            # Effort and time alone say nothing about the task.
            subject = _pick(rng, [subject for subject in self.subjects if subject.fields])
            recipe = recipe.plus(subject, _pick(rng, subject.forms), 1.0)
        return self._with_time(recipe, rng)

    def _with_time(self, recipe: Recipe, rng: Generator, scale: float = 1.0) -> Recipe:
        """Where episodes can end: a task that is won is better soon won, and one that is scored, kept up.

        If random actions soon end an episode, that may be a crash, which a cost would invite. Then both are tried.
        """
        crashes = 0 < self.task.pace.episode_steps < self.task.episode_steps / 2
        for time in (s for s in self.subjects if s.family == "time"):
            hurry = self.task.measure == "success" and not (crashes and rng.random() < 0.5)
            form = time.form("cost" if hurry else "bonus")
            return recipe.plus(time, form, scale * _pick(rng, (0.5, 1.0, 2.0)))
        return recipe

    # Edits

    def _edits(self, brief: Brief) -> list[Callable[[Recipe, Generator], Recipe]]:
        structure: list[Callable[[Recipe, Generator], Recipe]] = [self._reform, self._add, self._drop]
        if brief.operator == "weights":
            return [self._reweigh]
        return structure if brief.operator == "structure" else [self._reweigh, self._reweigh, *structure]

    def _reweigh(self, recipe: Recipe, rng: Generator) -> Recipe:
        return recipe.scaled(_pick(rng, recipe.terms).name, _pick(rng, (1 / 3, 0.5, 2.0, 3.0)))

    def _reform(self, recipe: Recipe, rng: Generator) -> Recipe:
        term = _pick(rng, recipe.terms)
        subject = self._subject_of(term)
        if subject is None:
            return self._reweigh(recipe, rng)
        return recipe.without(term.name).plus(subject, _pick(rng, subject.forms), term.weight)

    def _add(self, recipe: Recipe, rng: Generator, weight: float | None = None) -> Recipe:
        if len(recipe.terms) >= MOST_TERMS:
            return self._drop(recipe, rng)
        favoured = self.approaches + self.deliveries + self.arrivals + self.flags
        subject = _pick(rng, self.subjects + 2 * favoured)
        weight = weight or _pick(rng, (0.3, 1.0) if subject in favoured else (0.03, 0.1, 0.3))
        return recipe.plus(subject, _pick(rng, subject.forms), weight)

    def _drop(self, recipe: Recipe, rng: Generator) -> Recipe:
        if len(recipe.terms) < 3:
            return self._add(recipe, rng)
        return recipe.without(_pick(rng, recipe.terms).name)

    def _mend(self, recipe: Recipe, parent: EvaluatedCandidate, rng: Generator) -> Recipe:
        """The remedy for each diagnosed fault."""
        faults = parent.evaluation.diagnoses
        if dead := faults.get("dead_factor"):
            recipe = recipe.without(dead[0])
            return recipe if len(recipe.terms) > 1 else self._add(recipe, rng, 1.0)
        if "plateau" in faults or "poor_fit" in faults:
            covered = [self._subject_of(term) for term in recipe.terms]
            missing = [term for term in self._fresh(0, rng).terms if self._subject_of(term) not in covered]
            if missing and recipe.parameters == Recipe().parameters:
                return replace(recipe, terms=(*recipe.terms, missing[0]))
            return self._add(recipe, rng, 1.0)
        mended = recipe.without(*faults.get("misunderstanding", ()), *faults.get("flooding", ()))
        for term in recipe.terms:
            subject = self._subject_of(term)
            if subject and term.name in faults.get("flooding", ()):
                for form in [form for form in subject.forms if not form.recurring][:1]:
                    mended = mended.plus(subject, form, term.weight)
        if "weak_shaping" in faults or len(mended.terms) < 2:
            known = {term.name for term in mended.terms}
            extra = [term for term in self._fresh(0, rng).terms if term.name not in known]
            if recipe.parameters == Recipe().parameters:
                return replace(mended, terms=(*mended.terms, *extra))
            return self._add(mended, rng, 1.0)
        return mended

    def _subject_of(self, term: Term) -> Subject | None:
        return next((s for s in self.subjects if s.name == term.name.rpartition("_")[0]), None)

    def _distances(self, *roles: str) -> list[Subject]:
        return [s for s in self.subjects if s.family == "distance" and s.roles == roles]

    def _observation(self, rng: Generator) -> str:
        fields = [field for field in self.task.fields if field.size <= MOST_OBSERVED // len(self.task.fields)]
        fields = fields or list(self.task.fields)
        parts = [f"state.{field.name}" for field in fields if rng.random() < 0.8] or [f"state.{fields[0].name}"]
        pairs = [s.fields for s in self.subjects if s.family == "distance" and rng.random() < 0.7]
        parts += [difference(b, a, "state") for a, b in pairs[:16]]
        listed = "".join(f"        {part},\n" for part in parts)
        joined = "np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)"
        return f"\n\ndef observation(state):\n    parts = [\n{listed}    ]\n    return {joined}\n"


def _flat(state: SearchState) -> bool:
    """Whether several members were tried and all came out alike at nothing, so that no parent is a lead."""
    fitness = [member.fitness for member in ranked(state.members.values())]
    return bool(fitness) and not any(fitness)
