"""The comment that opens an export: what it is, how it scored, where it came from and how to use it."""

import ast
import re
import textwrap
from keyword import iskeyword
from pathlib import Path

from rewardsmith.export.source_text import comment
from rewardsmith.records.state import EvaluatedCandidate
from rewardsmith.records.summary import Summary
from rewardsmith.records.task import FieldInfo, TaskInfo
from rewardsmith.records.training import TrainResult
from rewardsmith.sandbox.source import libraries
from rewardsmith.statistics import describe_interval

PLANNED = "This reward was solved by planning or by a trainer file, so there is no policy to export. Train one on it."
_SUCCESS = {"any": "success rate", "last": "success rate at the last step", "share": "share of successful steps"}
_MAKE = """\
training_env = make_training_env()   # train on this: {repeat}
env = make_env()                     # one simulator step for each call, and whole episodes"""
_PLAY = """\
policy = load_policy(env)            # the .npz file beside this one
obs, info = env.reset(seed=0)
policy.reset()
obs, reward, terminated, truncated, info = env.step(policy(obs))"""
_STEP = """\
obs, info = env.reset(seed=0)
obs, reward, terminated, truncated, info = env.step(env.action_space.sample())"""
_HINDSIGHT = """\
from stable_baselines3 import {algorithm}, HerReplayBuffer
model = {algorithm}("MultiInputPolicy", make_training_env(), learning_starts={steps},
            replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs={{"copy_info_dict": True}})"""
STEERED_USAGE = """\
To train under Stable-Baselines3, with STEER_EVERY and DISCOUNT from this file:

    model = SAC("MlpPolicy", training_env, gamma=DISCOUNT)
    for _ in range(40):
        model.learn(STEER_EVERY, reset_num_timesteps=False)
        if training_env.adjust_weights(lambda obs: model.predict(obs, deterministic=True)[0]) == 1:
            break
        model.replay_buffer.rewards[: model.num_timesteps, 0] = training_env.past_rewards()   # not for PPO"""
_OBSERVATION_KEY = re.compile(r"obs(?:$|\[(?:'(\w+)'\])?)")


def header(about: list[str], code: str, usage: list[str]) -> str:
    """The comment, from its paragraphs. `code` is the reward's, whose libraries are named."""
    needs = ", ".join(["NumPy", *sorted(libraries(ast.parse(code))), "Gymnasium"])
    # No outside text may reach the first two lines, where Python reads an encoding.
    opening = f"A reward function exported by rewardsmith. It needs {needs} and the task's environment."
    return comment("\n\n".join([opening, *about, *usage]))


def usage(path: Path, has_policy: bool, action_repeat: int) -> str:
    """Example code that runs as it stands, in the file's folder."""
    names = ["make_env", "make_training_env"]
    if has_policy:
        names.insert(0, "load_policy")
    loading = f"from {path.stem} import {', '.join(names)}"
    if not path.stem.isidentifier() or iskeyword(path.stem):
        loading = f"import runpy\nexported = runpy.run_path({path.name!r})\n"
        loading += "\n".join(f"{name} = exported[{name!r}]" for name in names)
    making = _MAKE.format(repeat=f"each action lasts {action_repeat} simulator step{'s' if action_repeat > 1 else ''}")
    return textwrap.indent("\n".join([loading, making, _PLAY if has_policy else _STEP]), "    ")


def is_goal_conditioned(info: TaskInfo) -> bool:
    return any(_observation_key(field) in ("achieved_goal", "desired_goal") for field in info.fields)


def why_no_hindsight(code: str, info: TaskInfo, own_observation: bool) -> str | None:
    """Why hindsight replay (HER) could not recompute the reward for other goals, or None if it can.

    It swaps the observation's `desired_goal` and nothing else, so the goal must reach the reward that way.
    """
    nodes = list(ast.walk(ast.parse(code)))
    named = {getattr(node, part, None) for node in nodes for part in ("attr", "arg")}
    named |= {node.value for node in nodes if isinstance(node, ast.Constant) and "getattr" in code}
    used = [field for field in info.fields if field.name in named]
    if own_observation:
        return "the reward designs its own observation, which has no desired_goal to swap"
    if info.action.kind == "multi_discrete":
        return "no algorithm of Stable-Baselines3 that replays takes several discrete actions"
    for field in used:
        key = _observation_key(field)
        if key is None or (field.role == "goal" and key != "desired_goal"):
            return (
                f"the reward reads `{field.name}`, which would keep its value when the goal is swapped. "
                "Read the goal from the observation's desired_goal, and the other fields from the observation"
            )
    if not any(_observation_key(field) == "desired_goal" for field in used):
        return "the reward reads no field of the observation's desired_goal, so every goal would earn the same"
    return None


def _observation_key(field: FieldInfo) -> str | None:
    """The Dict observation's key that the field reads: empty if it has none, and None for `info` and `get` fields."""
    found = _OBSERVATION_KEY.match(field.source)
    return (found[1] or "") if found else None


def hindsight_usage(info: TaskInfo, why_not: str | None) -> str:
    if why_not:
        return wrap(f"It cannot be used with hindsight replay (HER): {why_not}.")
    algorithm = "SAC" if info.action.kind == "box" else "DQN"
    lines = _HINDSIGHT.format(algorithm=algorithm, steps=max(100, info.episode_steps))
    return f"To train with hindsight replay (HER), call `learn` on this model:\n\n{textwrap.indent(lines, '    ')}"


def about_file(name: str, info: TaskInfo, notes: dict[str, str]) -> list[str]:
    """The header's paragraphs for a reward that no search made. `notes` are further labelled lines."""
    facts = {"Task": info.ref.name, "Goal": info.goal, "Source": name}
    facts["Confirmed"] = "no: no search made this reward, so it comes without scores or a policy"
    return _about("the source file's", "Verification", facts | notes)


def about_member(
    summary: Summary,
    member: EvaluatedCandidate,
    goal: str,
    planned: bool,
    steps: int,
    notes: dict[str, str],
    retrained: bool,
) -> list[str]:
    """The header's paragraphs for a candidate. `planned` means that it has no policy, and `steps` is its policy's
    age. `retrained` means that the exported policy is not the search's, but the confirmation's.
    """
    author = f"model-written code ({summary.model})" if summary.model else "generated code"
    if member.brief.operator == "given":
        author = "the file that seeded the search"
    facts = {
        "Task": summary.task,
        "Goal": goal,
        "Search": f"{summary.method}, seed {summary.seed}, {summary.model or 'no language model'}",
        "Candidate": f"{member.id}, from round {member.round}",
        "Ancestry": _ancestry(summary, member.id),
        **_scores(summary, member, "search's own agent" if planned or retrained else "exported policy"),
    }
    if not planned and 0 < steps < summary.settings.get("train.steps", 0):
        facts["Policy"] = f"as it was after {steps:,} of {summary.settings['train.steps']:,} steps"
    if member.learned_code:
        facts["Learned"] = "the last `reward` below weighs the factors with a network fitted to the task's outcomes"
    if after := summary.settings.get("search.after"):
        facts["Start"] = f"every training behind these scores began with the policy of {after}"
    paragraphs = _about(author, "The search", facts | notes)
    return [*paragraphs, PLANNED] if planned else paragraphs


def about_steering(result: TrainResult) -> list[str]:
    """The header's paragraphs on the weights. There are none unless the training was steered."""
    if not result.weights:
        return []
    said = (
        "The scores were earned with STEERED weights. `reward` and `make_env` give the components as written, and "
        "`make_training_env` scales them as you call its `adjust_weights`. With fixed weights, even the final ones, "
        "a training may miss the limits. One training ended with:"
    )
    return [wrap(said), textwrap.indent("\n".join(result.weight_lines()), "    ")]


def _about(author: str, runner: str, facts: dict[str, str]) -> list[str]:
    warning = (
        f"WARNING: the reward below is {author}. {runner} ran it in a sandbox. Importing this file "
        "runs it outside the sandbox, with your permissions. Read it first."
    )
    return [wrap(warning), "\n".join(wrap(f"{name + ':':<11} {text}", " " * 12) for name, text in facts.items())]


def wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 108, subsequent_indent=indent, break_on_hyphens=False)


def _scores(summary: Summary, member: EvaluatedCandidate, actor: str) -> dict[str, str]:
    scores = {"Fitness": "none" if member.fitness is None else f"{member.fitness:.4g}"}
    score = next((c.benchmark_score for c in summary.candidates if c.id == member.id), None)
    unit = _SUCCESS[summary.success_at] if summary.measure == "success" else "score"
    if summary.winner and summary.winner.confirmed and summary.winner.confirmed.requirements:
        unit = "share of episodes within the limits"
    if score is not None:
        scores["Score"] = f"{unit} {score:.4g} for the {actor}; biased upwards by selection"
    winner = summary.winner
    if winner and winner.id == member.id and (confirmed := winner.confirmed):
        interval = describe_interval(confirmed.low, confirmed.high, ".4g")
        seeds = "1 fresh seed" if len(confirmed.seeds) == 1 else f"{len(confirmed.seeds)} fresh seeds"
        scores["Confirmed"] = f"{unit} {confirmed.mean:.4g} ({interval}), retrained on {seeds}"
    else:
        scores["Confirmed"] = "no: this reward has no score from fresh seeds"
    return scores


def _ancestry(summary: Summary, id: str) -> str:
    """The candidate and its ancestors, each with the operator that made it."""
    candidates = {candidate.id: candidate for candidate in summary.candidates}
    line, steps = [id], []
    for ancestor in line:
        parents, operator = candidates[ancestor].parents, candidates[ancestor].operator
        steps.append(f"{ancestor} ({operator}{' of ' + ' and '.join(parents) if parents else ''})")
        line += [parent for parent in dict.fromkeys(parents) if parent not in line]
    return ", ".join(steps)
