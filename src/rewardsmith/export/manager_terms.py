"""Writes a reward as terms for the reward manager of mjlab or Isaac Lab.

A reward that only weighs the environment's own terms becomes new weights for them. Any other is written in torch, with
one term for each component.
"""

import ast
import logging
from dataclasses import dataclass, replace

import numpy as np

from rewardsmith.errors import InputError, RewardFault
from rewardsmith.export import for_tensors
from rewardsmith.export.for_tensors import Conditions
from rewardsmith.export.header import wrap
from rewardsmith.export.source_text import Part, comment, definitions, indented, joined, title
from rewardsmith.export.task_functions import TaskFunctions
from rewardsmith.export.torch_reward import RUNTIME, TorchReward, Verified, in_torch
from rewardsmith.records.training import TrainResult
from rewardsmith.sandbox.source import bound_names
from rewardsmith.tasks.task import VECTOR_COPIES

log = logging.getLogger(__name__)
_MANAGER_RUNTIME = "rewardsmith.export.manager_runtime"
_TERM_SOURCE = "info['reward/"
"""How the source of a field begins that holds one of mjlab's own terms. See `bridge.mjlab_env`."""


@dataclass(frozen=True)
class Framework:
    name: str
    managers: str
    """The module that holds the terms' configuration classes."""
    unit_weight: str
    """Code for the weight at which a term pays its own value in each step."""
    observation_group: str
    """Code that makes `group` of the observation term `term`."""
    usage: str
    caution: str = ""


MJLAB = Framework(
    "mjlab",
    "mjlab.managers",
    "1 / (cfg.sim.mujoco.timestep * cfg.decimation) if cfg.scale_rewards_by_dt else 1.0",
    'group = ObservationGroupCfg({"term": term})',
    "cfg = load_env_cfg(TASK_ID)\nuse_reward(cfg)   # last, after any change of the time step or the decimation",
)
ISAAC_LAB = Framework(
    "Isaac Lab",
    "isaaclab.managers",
    "1 / (cfg.sim.dt * cfg.decimation)",
    "group = ObservationGroupCfg()\n    group.term = term",
    "def __post_init__(self):   # of your ManagerBasedRLEnvCfg\n    ...\n    use_reward(self)       # last",
    "UNTESTED: the terms were written against Isaac Lab's source, and have not been run in it. Check that each of "
    "FIELDS means the same there, and that joints come in the same order.",
)

_REPLACE = '''\
def use_reward(cfg{parameters}):
    """Replaces the reward terms of an environment's configuration with this reward's components."""
    drop_reward_curricula(cfg)
    # The manager multiplies each term by its weight, and by dt.
    weight = {unit_weight}
    terms = terms_of(cfg.rewards)
    terms.clear()
    for name in COMPONENTS:
        terms[name] = RewardTermCfg(func=component, weight=weight, params={{"name": name}})
    term = ObservationTermCfg(func=note_initial_states)
    {observation_group}
    terms_of(cfg.observations)["reward_memory"] = group'''
_REWEIGH = '''\
def use_reward(cfg{parameters}):
    """Multiplies the weights of the configuration's own reward terms by FACTORS, and removes its other terms."""
    drop_reward_curricula(cfg)
    # The manager multiplies each term by its weight, and by dt.
    weight = {unit_weight}
    terms = terms_of(cfg.rewards)
    kept = {{name: terms[name] for name in FACTORS}}
    for name, term in kept.items():
        term.weight *= FACTORS[name]
    terms.clear()
    terms.update(kept)
    for name, value in CONSTANTS.items():
        terms[name] = RewardTermCfg(func=constant, weight=value * weight)'''
_SCHEDULE = """
    terms[{bonus!r}] = RewardTermCfg(func=constant, weight=weight)
    term_names = {terms}
    weighted = {{name: (term, terms[term].weight) for name, term in zip(WEIGHTED, term_names, strict=True)}}
    params = {{"terms": weighted, "steps": schedule_steps}}
    terms_of(cfg.curriculum)["reward_schedule"] = CurriculumTermCfg(func=follow_schedule, params=params)"""


def manager_file(framework: Framework, reward: Verified, about: list[str], conditions: Conditions) -> str:
    """`about` are the header's paragraphs on where the reward came from."""
    factors = _factors_on_own_terms(reward) if framework is MJLAB else None
    if factors:
        template, terms = _REWEIGH, tuple(term or name for name, (term, _) in factors.items())
        parts, said = (
            [_factor_tables(factors)],
            ["The reward weighs the environment's own terms, so only weights change."],
        )
    else:
        torch = in_torch(reward)
        template, terms = _REPLACE, torch.components
        parts = [torch.part, title("Reading the fields"), _field_readers(reward, torch)]
        said = [for_tensors.checked(reward, torch), wrap(framework.caution)]
    if reward.info.mjlab:
        limit = reward.info.action.high[0] or np.inf
        said.append(
            f"The task had episodes of {reward.info.episode_steps} steps, and actions within {limit:g} of zero."
        )
    parameters, steered = "", conditions.steered
    if steered:
        steps = _schedule_steps(steered)
        parameters = f", schedule_steps={steps}"
        parts += [*for_tensors.schedule(steered), definitions(RUNTIME, "weights_at")]
        said.append(
            wrap(
                "A curriculum term plays SCHEDULE over `schedule_steps` calls of env.step. The default is as many as "
                f"that training made: {steps:,}. It moves the weights whenever a copy resets."
            )
        )
    code = template.format(parameters=parameters, **vars(framework))
    if steered:
        bonus = for_tensors.bonus_name(steered)
        code += _SCHEDULE.format(bonus=bonus, terms=(*terms, bonus))
    classes = [name for name in ("CurriculumTerm", "ObservationGroup", "ObservationTerm", "RewardTerm") if name in code]
    imports = tuple(f"from {framework.managers} import {name}Cfg" for name in classes)
    parts += [title(f"The terms for {framework.name}"), Part(code, imports), definitions(_MANAGER_RUNTIME, code)]
    opening = f"Reward terms exported by rewardsmith. They need only {framework.name}."
    trained = for_tensors.about_conditions(conditions, reward.info.action.doc)
    paragraphs = [*about, *trained, *said, indented(framework.usage)]
    return for_tensors.file_text(opening, paragraphs, parts)


def _schedule_steps(result: TrainResult) -> int:
    return max(1, result.policy_env_steps // result.options.get("num_envs", VECTOR_COPIES))


def _factors_on_own_terms(reward: Verified) -> dict[str, tuple[str | None, float]] | None:
    """For each component, the environment's term that it is a multiple of and the factor; or None and its constant.

    None unless that accounts for every component, and no term is used twice.
    """
    info, recorded = reward.info, reward.transitions
    own = [field for field in info.fields if field.source.startswith(_TERM_SOURCE)]
    if not own:
        return None
    # A term may be zero in all that was recorded, so the transitions are repeated with made-up values.
    made_up, rng = recorded.next_state.copy(), np.random.default_rng(0)
    columns = {field.source.removeprefix(_TERM_SOURCE)[:-2]: info.columns()[field.name].start for field in own}
    made_up[:, list(columns.values())] = rng.normal(size=(len(made_up), len(columns)))
    transitions = recorded.join([recorded, replace(recorded, next_state=made_up)])
    try:
        components = reward.components(transitions)
    except RewardFault:
        return None
    options = {None: np.ones(len(transitions))} | {term: transitions.next_state[:, at] for term, at in columns.items()}
    found: dict[str, tuple[str | None, float]] = {}
    for name, values in components.items():
        for term, column in options.items():
            factor = float(f"{values[-1] / column[-1]:.7g}")
            if np.allclose(values, factor * column, rtol=1e-5, atol=0):
                found[name] = term, factor
                break
    names = {term or name for name, (term, _) in found.items()}
    return found if len(names) == len(components) else None


def _factor_tables(factors: dict[str, tuple[str | None, float]]) -> Part:
    constants = {name: value for name, (term, value) in factors.items() if not term}
    rows = [f"    {term!r}: {factor!r}," for term, factor in factors.values() if term]
    return Part("\n".join(["FACTORS = {", *rows, "}", f"CONSTANTS = {constants}  # Paid at every step."]))


def _field_readers(reward: Verified, torch: TorchReward) -> Part:
    """`FIELDS`, with an mjlab task's `get` functions. The user must fill in the others."""
    runtime = joined([torch.part, definitions(_MANAGER_RUNTIME, "component, note_initial_states")])
    functions = TaskFunctions({"FIELDS", *bound_names(ast.parse(runtime.code))} - {"np"})
    lines, missing = [], []
    for field in torch.fields:
        get = reward.task.fields[field.name].get if reward.info.mjlab else None
        try:
            name = get and functions.add(f"get_{field.name}", get, f"The `get` of {field.name!r}")
        except InputError as error:
            name = None
            log.warning("%s", error)
        if not name:
            missing.append(field.name)
            lines.append(indented(comment(wrap(f"TO FILL IN. The task reads {field.source}. {field.doc}"))))
        lines.append(f"    {field.name!r}: {name},")
    if missing:
        log.warning("Fill in FIELDS in the export: it does not know how to read %s there.", ", ".join(missing))
    table = ["FIELDS = {  # Each takes the environment, and returns a tensor with a row for each copy.", *lines, "}"]
    code = functions.source.replace("\n\n", "\n\n\n")
    return Part("\n\n\n".join(filter(None, [code, "\n".join(table)])), tuple(functions.imports))
