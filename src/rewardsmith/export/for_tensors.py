"""The whole text of an export for training on tensors: its header, the reward, and any schedule of its weights."""

from dataclasses import dataclass

from rewardsmith.export.header import wrap
from rewardsmith.export.source_text import Part, comment, definitions, import_block, indented, joined, title
from rewardsmith.export.torch_reward import RUNTIME, TorchReward, Verified, in_torch
from rewardsmith.records.training import ALIVE_BONUS, TrainResult

_USAGE = """\
parts = reward(state, action, next_state)   # states are objects with tensors as attributes
total = sum(parts.values())"""
_STEERED_USAGE = """\
parts = steered_reward(state, action, next_state, progress)   # progress goes from 0 to 1 as you train
total = sum(parts.values())"""
_HISTORY = {
    "prev_action": "the action that led to the state, and zero at an episode's start",
    "step": "the steps so far in the episode, as integers",
    "terminated": "booleans: whether the episode terminated in the state. False at the time limit",
    "start": "an object like a state, which holds the episode's first",
}
_STEERING = (
    "THIS DIFFERS FROM WHAT WAS CONFIRMED. The scores were earned with steered weights: a controller measured the "
    "policy against the requirements as it trained, and scaled the components. This file has no controller. {}, which "
    "was not confirmed by itself: with another trainer or seed it may miss the limits, so measure them. "
    "`--format gymnasium` exports the controller."
)


@dataclass(frozen=True)
class Conditions:
    """How the reward was trained on, as far as its user must repeat that."""

    action_repeat: int
    observed: tuple[str, ...]
    """What the policy saw after the environment's observation."""
    own_observation: bool
    result: TrainResult | None = None
    """Of the training whose weights are exported. None for a reward that no search made."""

    @property
    def steered(self) -> TrainResult | None:
        return self.result if self.result and self.result.weights else None


def torch_file(reward: Verified, about: list[str], conditions: Conditions) -> str:
    """`about` are the header's paragraphs on where the reward came from."""
    torch = in_torch(reward)
    inputs = [f"{field.name} {('B', *field.shape)}: {field.doc}".replace("'B'", "B", 1) for field in torch.fields]
    inputs += [f"{name}: {_HISTORY[name]}" for name in torch.history]
    running = [f"{field.name}: {field.source}" for field in torch.fields if field.appended]
    paragraphs = [
        *about,
        *about_conditions(conditions, reward.info.action.doc),
        checked(reward, torch),
        indented(_STEERED_USAGE if conditions.steered else _USAGE),
        "After an episode's last step, `next_state` must be its true last state, and not the next episode's first.",
        _listed("A state holds:", [line.removesuffix(": ") for line in inputs]),
        _listed("Update these running values at every step, as the task does:", running),
    ]
    parts = [torch.part]
    if conditions.steered:
        parts += [*schedule(conditions.steered), definitions(RUNTIME, "steered_reward", without=["reward"])]
    return file_text("A reward function exported by rewardsmith. It needs only torch.", paragraphs, parts)


def checked(reward: Verified, torch: TorchReward) -> str:
    count = f"{len(reward.transitions):,} recorded transitions"
    return wrap(f"Each of its {len(torch.components)} components matched the verified reward on {count}, on the CPU.")


def _listed(heading: str, lines: list[str]) -> str:
    return "\n".join([heading, *(wrap(f"    {line}", " " * 8) for line in lines)]) if lines else ""


def about_conditions(conditions: Conditions, action_doc: str) -> list[str]:
    """The header's paragraphs on what a training must do, or cannot do, to be like the search's."""
    said = [f"The actions were: {action_doc.rstrip('.')}."] if action_doc else []
    if conditions.action_repeat > 1:
        said.append(f"Hold each action for {conditions.action_repeat} simulator steps, and sum their rewards.")
    if conditions.observed:
        said.append(f"The policy must observe {', '.join(conditions.observed)}.")
    if conditions.own_observation:
        said.append("The policy saw what the reward's own `observation` returns, which only --format gymnasium offers.")
    if result := conditions.steered:
        replay = f"SCHEDULE replays the weights of one such training, over its {result.policy_env_steps:,} steps"
        final = "SCHEDULE holds only one training's final weights, because the search recorded no others"
        return [wrap(" ".join(said)), wrap(_STEERING.format(replay if result.weight_path else final))]
    return [wrap(" ".join(said))]


def bonus_name(result: TrainResult) -> str:
    """The name of the term for steering's alive bonus. The reward may have a component of the usual one."""
    name = ALIVE_BONUS
    while name in result.weights:
        name += "_"
    return name


def schedule(result: TrainResult) -> list[Part]:
    """The section that defines `WEIGHTED` and `SCHEDULE`."""
    path = result.weight_path or ((1, (*result.weights.values(), result.alive_bonus)),)
    rows = [(round(steps / path[-1][0], 4), *(float(f"{w:.4g}") for w in weights)) for steps, weights in path]
    changes = [row for row, later in zip(rows, [*rows[1:], ()], strict=True) if row[1:] != later[1:]]
    lines = [
        f"WEIGHTED = {(*result.weights, bonus_name(result))}",
        "SCHEDULE = (  # The share of the training until which a row holds, and then a number for each of WEIGHTED.",
        *(f"    {row}," for row in changes),
        ")",
    ]
    return [title("The weights' schedule"), Part("\n".join(lines))]


def file_text(opening: str, paragraphs: list[str], parts: list[Part]) -> str:
    """`opening` is our own, because Python reads an encoding in the first two lines."""
    whole, header = joined(parts), comment("\n\n".join(filter(None, [opening, *paragraphs])))
    return f"{header}\n\nfrom __future__ import annotations\n\n{import_block(whole.imports)}\n\n{whole.code}\n"
