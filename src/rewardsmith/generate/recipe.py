"""A reward as a list of weighted terms: parsed from code, edited, tuned with Optuna and written back."""

import ast
from dataclasses import dataclass, replace

from rewardsmith.generate.terms import Feature, TermForm, number
from rewardsmith.records.state import SearchState, ranked
from rewardsmith.sandbox.allowed import ADAPTERS

TUNING_SPAN = 3.0
"""Tuning may multiply or divide a weight by this much."""
_OPENING = "import numpy as np\n\n\ndef reward(state, action, next_state):\n"


@dataclass(frozen=True)
class Term:
    """One component of a reward: `weight * expression`."""

    name: str
    weight: float
    expression: str


@dataclass(frozen=True)
class Recipe:
    """A reward function whose last statement returns a dict of weighted terms."""

    terms: tuple[Term, ...] = ()
    opening: str = _OPENING
    """The text before `return`."""
    closing: str = ""
    """The text after the function."""
    parameters: tuple[str, ...] = ("state", "action", "next_state")
    indent: str = "    "

    @staticmethod
    def read(code: str) -> "Recipe | None":
        """The parsed code. None unless it imports `numpy as np`, and `reward` ends by returning a dict literal."""
        try:
            body = ast.parse(code).body
        except SyntaxError:
            return None
        if any(getattr(n, "module", None) == ADAPTERS for n in body):  # Its `reward` is not batched.
            return None
        functions = [n for n in body if isinstance(n, ast.FunctionDef) and n.name == "reward"]
        last = functions[-1].body[-1] if functions else None
        if not (isinstance(last, ast.Return) and isinstance(last.value, ast.Dict)):
            return None
        lines = code.split("\n")
        indent = lines[last.lineno - 1][: last.col_offset]
        pairs = list(zip(last.value.keys, last.value.values, strict=True))
        terms = tuple(_term(str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant))
        parameters = tuple(argument.arg for argument in functions[-1].args.args[:3])
        if len(terms) < len(pairs) or indent.strip() or len(parameters) < 3:
            return None
        opening = "\n".join(lines[: last.lineno - 1]) + "\n"
        if "import numpy as np" not in opening:
            return None
        return Recipe(terms, opening, "\n".join(lines[last.end_lineno :]), parameters, indent)

    def code(self) -> str:
        """The reward's source."""

        def entry(term: Term) -> str:
            name = f'"{term.name}"' if term.name.isidentifier() else repr(term.name)
            negative = term.expression.startswith("-")
            value = f"{number(-term.weight if negative else term.weight)} * {term.expression.removeprefix('-')}"
            return f"{self.indent}    {name}: {value},\n"

        body = f"{self.indent}return {{\n{''.join(map(entry, self.terms))}{self.indent}}}\n"
        return self.opening + body + self.closing

    def plus(self, feature: Feature, form: TermForm, weight: float) -> "Recipe":
        """A copy with one more term, which replaces any of the same name."""
        state, action, next_state = self.parameters
        expression = form.expression.format(s=state, a=action, n=next_state)
        name = f"{feature.name}_{form.name}"
        return replace(self, terms=(*self.without(name).terms, Term(name, weight, expression)))

    def without(self, *names: str) -> "Recipe":
        return replace(self, terms=tuple(term for term in self.terms if term.name not in names))

    def scaled(self, name: str, factor: float) -> "Recipe":
        """A copy in which one term's weight is multiplied by `factor`."""
        terms = (replace(t, weight=t.weight * factor) if t.name == name else t for t in self.terms)
        return replace(self, terms=tuple(terms))


def _term(name: str, value: ast.expr) -> Term:
    """A term from a dict entry. Its weight is the number that opens a product or quotient, or else 1."""
    text, first = ast.unparse(value), value
    while isinstance(first, ast.BinOp) and isinstance(first.op, ast.Mult | ast.Div):
        first = first.left
    lead = ast.unparse(first)
    if text.startswith(f"{lead} * ") and lead.removeprefix("-").replace(".", "", 1).isdigit():
        rest = text.removeprefix(f"{lead} * ")
        if not rest.startswith("-"):
            return Term(name, abs(float(lead)), ("-" if lead.startswith("-") else "") + rest)
    return Term(name, 1.0, f"({text})")


def tuned(recipe: Recipe, state: SearchState, seed: int) -> Recipe:
    """The recipe with Optuna's next weights, learned from the ranks of all candidates that have the same terms."""
    import optuna

    def shape(each: Recipe) -> list[tuple[str, str]]:
        return [(term.name, term.expression) for term in each.terms]

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    ends = {term.name: (term.weight / TUNING_SPAN, term.weight * TUNING_SPAN) for term in recipe.terms if term.weight}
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
