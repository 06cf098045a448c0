"""The proposer and the strategy that tune a reward's weights.

Round 1 trains the original as it is written. On a task with requirements it also trains it with steering, which
measures the weights. Later rounds train the file with those weights as fixed numbers, and only such a file can win.
Where there is nothing to steer by, Optuna proposes the weights.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from numpy.random import Generator

from rewardsmith.generate.proposer import Proposal, ProposalRequest
from rewardsmith.methods.tune.reweigh import TunableReward, open_tunable
from rewardsmith.models.model import Model
from rewardsmith.records.candidates import Brief
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.records.training import Limits
from rewardsmith.select.strategy import Greedy, fittest
from rewardsmith.store.cache import Store
from rewardsmith.train.steering import can_fall

ORIGINAL_ID = "r1c1"
"""The user's file takes the first place of round 1."""
SPAN = 10.0
"""Optuna may multiply or divide each of the best weights so far by this much."""
PENALTY_SCALES = (0.5, 2.0, 0.25)
"""Steering raises penalties once the policy can bear them. From scratch, the same balance may need another strength."""

Factors = dict[str, float]


class Tuner:
    """The `tuner` proposer: the user's reward, with other weights."""

    def __init__(self, plan: GeneratePlan, model: Model | None = None) -> None:
        self.task, self.ranges, self.given = plan.task, plan.generate.ranges, plan.given

    def propose(self, requests: Sequence[ProposalRequest], state: SearchState) -> list[Proposal]:
        original = next(iter(self.given.values())) if self.given else state.members[ORIGINAL_ID].code
        if self.task.requirements and not state.members:
            idea = "Train with steering, whatever `train.steer` says, to measure the weights that the limits call for."
            return [Proposal(original, idea=idea, steer_within=self.ranges)] * len(requests)
        proposals = []
        with open_tunable(original, self.task, Store.default(), Limits()) as reward:
            tried = [self._allowed(member.factors, reward) for member in state.members.values()]
            for request in requests:
                for guess in chain(self._measured(reward, state), self._sampled(reward, state, request.seed)):
                    idea, factors = guess[0], self._allowed(guess[1], reward)
                    if factors not in tried:
                        break
                tried.append(factors)
                proposals.append(Proposal(reward.text(factors), idea=idea, factors=factors))
        return proposals

    def _allowed(self, factors: Mapping[str, float], reward: TunableReward) -> Factors:
        """A factor for every component, to three digits and within its range. A weight of 0 keeps the factor 1."""
        allowed = {}
        for name, weight in reward.weights.items():
            factor = float(f"{factors.get(name, 1.0):.3g}") if weight else 1.0
            low, high = self.ranges.get(name, (factor, factor))
            allowed[name] = min(max(factor, low), high)
        return allowed

    def _measured(self, reward: TunableReward, state: SearchState) -> Iterator[tuple[str, Factors]]:
        """The weights at which each steered training ended, then the best one's with its penalties rescaled."""
        steered = [member for member in ranked(state.members.values()) if member.steered_weights]
        for member in steered:
            yield (
                f"Your reward, frozen at the weights that {member.id} was steered to.",
                self._frozen(member, reward, 1),
            )
        for scale in PENALTY_SCALES if steered else ():
            idea = f"The weights that {steered[0].id} was steered to, with its restraining penalties times {scale:g}."
            yield idea, self._frozen(steered[0], reward, scale)

    def _frozen(self, member: EvaluatedCandidate, reward: TunableReward, scale: float) -> Factors:
        """No component is added. Steering's bonus for staying alive goes into the user's own, if there is one."""
        factors = dict(member.steered_weights)
        limits = {each.name for each in self.task.requirements if each.idle_meets}
        factors |= {name: scale * factors[name] for name, link in member.links.items() if link in limits}
        if constant := reward.constant():
            name, value = constant
            with_bonus = member.steered_weights.get(name, 1.0) + max(scale, 1.0) * member.alive_bonus / value
            factors[name] = with_bonus if can_fall(self.task) else 1.0
        return factors

    def _sampled(self, reward: TunableReward, state: SearchState, seed: int) -> Iterator[tuple[str, Factors]]:
        """Optuna's next weights, learned from the ranks of the candidates with fixed weights."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        known = [self._allowed(member.factors, reward) for member in ranked(_fixed(state))]
        best = known[0] if known else self._allowed({}, reward)
        lows = self._allowed({name: factor / SPAN for name, factor in best.items()}, reward)
        highs = self._allowed({name: factor * SPAN for name, factor in best.items()}, reward)
        space: dict[str, optuna.distributions.BaseDistribution] = {
            name: optuna.distributions.FloatDistribution(lows[name], highs[name], log=True)
            for name in best
            if lows[name] < highs[name]
        }
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=3))
        for place, factors in enumerate(known):
            inside = {name: min(max(factors[name], lows[name]), highs[name]) for name in space}
            study.add_trial(optuna.trial.create_trial(params=inside, distributions=space, value=place))
        yield "Try the weights that Optuna proposes.", best | study.ask(space).params


class FixedWeights(Greedy):
    """The `fixed_weights` strategy: the fittest candidate whose training was not steered wins."""

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        parent = fittest(state)
        return [Brief(operator="weights", parents=(parent.id,)) if parent else Brief()] * count

    def best(self, state: SearchState) -> EvaluatedCandidate | None:
        best = next(iter(ranked(_fixed(state))), None)
        # The original may pass by luck, and must not end the search before the measured weights have been tried.
        return best.with_evaluation(solved=False) if best and state.round == 1 else best


def _fixed(state: SearchState) -> list[EvaluatedCandidate]:
    return [member for member in state.members.values() if not member.steered_weights]
