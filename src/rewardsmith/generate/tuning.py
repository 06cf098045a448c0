"""Tunes a reward's weights with Optuna, and keeps its terms."""

from dataclasses import replace

from rewardsmith.generate.recipe import Recipe
from rewardsmith.records.state import SearchState, ranked

SPAN = 3.0
"""A weight may be multiplied or divided by this much."""


def tuned(recipe: Recipe, state: SearchState, seed: int) -> Recipe:
    """The recipe with Optuna's next weights, learned from the ranks of all candidates that have the same terms."""
    import optuna

    def shape(each: Recipe) -> list[tuple[str, str]]:
        return [(term.name, term.expression) for term in each.terms]

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    ends = {term.name: (term.weight / SPAN, term.weight * SPAN) for term in recipe.terms if term.weight}
    space: dict[str, optuna.distributions.BaseDistribution] = {
        name: optuna.distributions.FloatDistribution(*pair, log=True) for name, pair in ends.items()
    }
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=1))
    for place, member in enumerate(ranked(state.members.values())):
        if (other := Recipe.read(member.code)) and shape(other) == shape(recipe):
            known = {
                t.name: min(max(t.weight, ends[t.name][0]), ends[t.name][1]) for t in other.terms if t.name in ends
            }
            study.add_trial(optuna.trial.create_trial(params=known, distributions=space, value=place))
    guess = study.ask(space).params
    return replace(recipe, terms=tuple(replace(term, weight=guess.get(term.name, 0.0)) for term in recipe.terms))
