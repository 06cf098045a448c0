"""The comment that opens an export: what it is, how it scored, where it came from and how to use it."""

import ast
import textwrap
from keyword import iskeyword
from pathlib import Path

from rewardsmith.export.source_text import comment
from rewardsmith.records.state import EvaluatedCandidate
from rewardsmith.records.summary import Summary
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox.source import libraries

PLANNED = "This reward was solved by planning or by a trainer file, so there is no policy to export. Train one on it."
_SUCCESS = {"any": "success rate", "last": "success rate at the last step", "share": "share of successful steps"}
_PLAY = """\
policy = load_policy(env)   # the .npz file beside this one
obs, info = env.reset(seed=0)
policy.reset()
obs, reward, terminated, truncated, info = env.step(policy(obs))"""
_STEP = """\
obs, info = env.reset(seed=0)
obs, reward, terminated, truncated, info = env.step(env.action_space.sample())"""
_HINDSIGHT = """\
from stable_baselines3 import {algorithm}, HerReplayBuffer
model = {algorithm}("MultiInputPolicy", make_env(), learning_starts={steps},
            replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs={{"copy_info_dict": True}})"""


def header(about: list[str], code: str, usage: list[str]) -> str:
    needs = ", ".join(["NumPy", *sorted(libraries(ast.parse(code))), "Gymnasium"])
    # No outside text may reach the first two lines, where Python reads an encoding.
    opening = f"A reward function exported by rewardsmith. It needs {needs} and the task's environment."
    return comment("\n\n".join([opening, *about, *usage]))


def usage(path: Path, has_policy: bool) -> str:
    """Lines that run as they stand, in the file's folder."""
    names = ["load_policy", "make_env"] if has_policy else ["make_env"]
    loading = f"from {path.stem} import {', '.join(names)}"
    if not path.stem.isidentifier() or iskeyword(path.stem):
        loading = f"import runpy\nexported = runpy.run_path({path.name!r})\n"
        loading += "\n".join(f"{name} = exported[{name!r}]" for name in names)
    making = "env = make_env()            # or RewardWrapper(an environment like make_base_env())"
    return textwrap.indent("\n".join([loading, making, _PLAY if has_policy else _STEP]), "    ")


def hindsight_usage(info: TaskInfo, why_not: str | None) -> str:
    if why_not:
        return _wrap(f"It cannot be used with hindsight replay (HER): {why_not}.")
    algorithm = "SAC" if info.action.kind == "box" else "DQN"
    lines = _HINDSIGHT.format(algorithm=algorithm, steps=max(100, info.episode_steps))
    return f"To train with hindsight replay (HER), call `learn` on this model:\n\n{textwrap.indent(lines, '    ')}"


def about_file(name: str, info: TaskInfo) -> list[str]:
    facts = {"Task": info.ref.name, "Goal": info.goal, "Source": name}
    facts["Confirmed"] = "no: no search made this reward, so it comes without scores or a policy"
    return _about("the source file's", "Verification", facts)


def about_member(summary: Summary, member: EvaluatedCandidate, goal: str, planned: bool, steps: int) -> list[str]:
    author = f"model-written code ({summary.model})" if summary.model else "generated code"
    if member.brief.operator == "given":
        author = "the file that seeded the search"
    facts = {
        "Task": summary.task,
        "Goal": goal,
        "Search": f"{summary.method}, seed {summary.seed}, {summary.model or 'no language model'}",
        "Candidate": f"{member.id}, from round {member.round}",
        "Ancestry": _ancestry(summary, member.id),
        **_scores(summary, member, "search's own agent" if planned else "exported policy"),
    }
    if not planned and 0 < steps < summary.settings.get("train.steps", 0):
        facts["Policy"] = f"as it was after {steps:,} of {summary.settings['train.steps']:,} steps"
    if member.learned_code:
        facts["Learned"] = "the last `reward` below weighs the factors with a network fitted to the task's outcomes"
    if after := summary.settings.get("search.after"):
        facts["Start"] = f"every training behind these scores began with the policy of {after}"
    return [*_about(author, "The search", facts), *[PLANNED] * planned]


def _about(author: str, runner: str, facts: dict[str, str]) -> list[str]:
    warning = (
        f"WARNING: the reward below is {author}. {runner} ran it in a sandbox. Importing this file "
        "runs it outside the sandbox, with your permissions. Read it first."
    )
    return [_wrap(warning), "\n".join(_wrap(f"{name + ':':<11} {text}", " " * 12) for name, text in facts.items())]


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 108, subsequent_indent=indent, break_on_hyphens=False)


def _scores(summary: Summary, member: EvaluatedCandidate, actor: str) -> dict[str, str]:
    scores = {"Fitness": "none" if member.fitness is None else f"{member.fitness:.4g}"}
    score = next((c.benchmark_score for c in summary.candidates if c.id == member.id), None)
    unit = _SUCCESS[summary.success_at] if summary.measure == "success" else "score"
    if score is not None:
        scores["Benchmark"] = f"{unit} {score:.4g} for the {actor}; being selected flatters it"
    winner = summary.winner
    if winner and winner.id == member.id and (sure := winner.confirmed):
        interval = f"95% interval {sure.low:.4g} to {sure.high:.4g}"
        seeds = "1 fresh seed" if len(sure.seeds) == 1 else f"{len(sure.seeds)} fresh seeds"
        scores["Confirmed"] = f"{unit} {sure.mean:.4g} ({interval}), retrained on {seeds}"
    else:
        scores["Confirmed"] = "no: this reward has no score from fresh seeds"
    return scores


def _ancestry(summary: Summary, id: str) -> str:
    candidates = {candidate.id: candidate for candidate in summary.candidates}
    line, steps = [id], []
    for ancestor in line:
        parents, operator = candidates[ancestor].parents, candidates[ancestor].operator
        steps.append(f"{ancestor} ({operator}{' of ' + ' and '.join(parents) if parents else ''})")
        line += [parent for parent in dict.fromkeys(parents) if parent not in line]
    return ", ".join(steps)
