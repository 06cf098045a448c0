"""Collects what is known about a trained candidate, and renders it as the feedback that the proposer reads.

The evaluate stage fills one `Assessment` for each training seed. `to_evaluation` turns them into the stored record.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from rewardsmith.config.settings import FeedbackSettings
from rewardsmith.errors import RewardFault
from rewardsmith.evaluate.evaluator import combine_seeds
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.audit import Finding
from rewardsmith.records.evaluation import Evaluation, Fitness, SubtaskScore, TrainedCandidate
from rewardsmith.records.requirements import requirement_results, with_unit
from rewardsmith.records.task import TaskInfo

SHOWN_STEPS = 6
"""Of each sample episode."""
SHOWN_VALUES = 12
"""Of each field."""


@dataclass(frozen=True)
class Diagnosis:
    """What a published method's own analysis says about a reward."""

    text: str
    """In that method's wording, for the proposer."""
    faults: Sequence[Finding] = ()
    """The faults on which the strategy and the grammar may act."""


@dataclass(frozen=True)
class Trajectories:
    """A policy's evaluation episodes, from which the feedback samples the best and the worst."""

    episodes: Sequence[Episode]
    rewards: Sequence[Array]
    """The candidate's reward at each step of each episode."""
    columns: Mapping[str, slice]
    """The fields that may be shown."""


@dataclass
class Assessment:
    """All that the search may know about one training of one candidate."""

    candidate: TrainedCandidate
    task: TaskInfo
    settings: FeedbackSettings
    fitness: Fitness | None = None
    solved: bool = False
    subtask_scores: Sequence[SubtaskScore] = ()
    evaluator_comment: str = ""
    audit: str = ""
    trajectories: Trajectories | None = None
    diagnoses: list[Diagnosis] = field(default_factory=list)
    findings: Sequence[Finding] = ()
    steered_weights: Mapping[str, float] = field(default_factory=dict)
    """The factors that steering had given the components when the policy was kept."""


def to_evaluation(seeds: Sequence[Assessment | RewardFault], over_seeds: str) -> Evaluation:
    """A candidate's record, from its assessment on each training seed. A reward that broke on any seed is broken.

    The fitness combines all seeds by the rule `over_seeds`. The feedback describes the first seed.
    """
    assessments = []
    for seed in seeds:
        if isinstance(seed, RewardFault):
            return Evaluation(cause=seed.cause, message=seed.message)
        assessments.append(seed)
    first = assessments[0]
    if first.fitness is None:
        assessments = [first]
    benchmark = first.candidate.supervision.benchmark if first.candidate.supervision else None
    return Evaluation(
        fitness=combine_seeds([each.fitness for each in assessments if each.fitness], over_seeds),
        feedback=render_feedback(assessments),
        subtasks=tuple(first.subtask_scores),
        diagnoses={fault.kind: fault.components for each in first.diagnoses for fault in each.faults},
        findings=tuple(_first_with_findings(assessments).findings),
        solved=all(each.solved for each in assessments),
        episodes=first.candidate.episodes,
        successes=tuple(map(bool, benchmark.final)) if benchmark and benchmark.final else None,
    )


def render_feedback(seeds: Sequence[Assessment]) -> str:
    """The text that the proposer reads about a candidate: one paragraph for each source, in this order."""
    first = seeds[0]
    paragraphs = [
        _training_curves(first),
        _task_score(first),
        _requirements(first),
        _subtask_scores(first),
        first.evaluator_comment,
        first.audit,
        _sample_episodes(first),
        *(diagnosis.text for diagnosis in first.diagnoses),
        _findings(first.findings),
        _other_seeds(seeds),
    ]
    return "\n\n".join(filter(None, paragraphs)).strip()


def with_review(feedback: str, review: str) -> str:
    """Adds a judge's review. It costs a model call, so it is asked for later, and only for parents."""
    return f"{feedback}\n\nSomeone who watched the policy says:\n{review}"


def _training_curves(assessment: Assessment) -> str:
    if not assessment.settings.components:
        return ""
    curves = assessment.candidate.curves
    lines = [f"Each component's mean per step, at even points through {curves.env_steps[-1]:,} steps of training:"]
    # A requirement's component is its measure, scaled, which an unsupervised search must not see.
    hidden = () if assessment.candidate.supervision else [each.name for each in assessment.task.requirements]
    lines += [_curve(name, values) for name, values in curves.components.items() if name not in hidden]
    if assessment.task.can_terminate and _may_show_length(assessment):
        lines += ["And at the same points:", _curve("episode length", curves.episode_length)]
    return "\n".join(lines)


def _task_score(assessment: Assessment) -> str:
    supervision = assessment.candidate.supervision
    if supervision is None:
        return ""
    name = "success rate" if assessment.task.measure == "success" else "task score (higher is better)"
    final = f"- {name} of the trained policy on new starts: {supervision.benchmark.score:.3g}"
    return "\n".join(["How well it did the task:", _curve(f"{name} in training", supervision.curve), final])


def _requirements(assessment: Assessment) -> str:
    supervision, requirements = assessment.candidate.supervision, assessment.task.requirements
    if not (supervision and requirements):
        return ""
    results = requirement_results([supervision.benchmark], requirements)
    lines = ["The trained policy against the requirements, as a mean over its episodes:"]
    for each in requirements:
        value, met = with_unit(results[each.name].value, each), results[each.name].met
        lines.append(f"- {each.name}: {value} (must be {each.limit}), met in {met:.0%} of the episodes")
    if weights := assessment.steered_weights:
        factors = ", ".join(f"{name} {factor:.3g}" for name, factor in weights.items())
        lines.append(f"Steering had scaled the components by: {factors}.")
    return "\n".join(lines)


def _subtask_scores(assessment: Assessment) -> str:
    scores = [each for each in assessment.subtask_scores if each.score is not None]
    if not (scores and assessment.settings.subtasks):
        return ""
    lines = [f"- {each.subtask}: {each.score:.2g}. {each.reason}".strip() for each in scores]
    return "\n".join(["A judge watched the policy, and scored each step from 0 to 1:", *lines])


def _sample_episodes(assessment: Assessment) -> str:
    """A few steps from the episodes with the highest and the lowest return under the candidate's reward."""
    trajectories, show_length = assessment.trajectories, _may_show_length(assessment)
    if trajectories is None:
        return ""
    returns = [reward.sum() for reward in trajectories.rewards]
    lines = []
    for label, index in (("most", int(np.argmax(returns))), ("least", int(np.argmin(returns)))):
        episode, rewards = trajectories.episodes[index], trajectories.rewards[index]
        earned = f"{returns[index]:.3g} in {len(episode)} steps" if show_length else f"{rewards.mean():.3g} a step"
        lines.append(f"The episode that earned {label} ({earned}):")
        steps = np.linspace(0, len(episode) - 1, SHOWN_STEPS).astype(int)
        for number, step in enumerate(np.unique(steps) if show_length else steps, 1):
            state = episode.states[step + 1]
            when = f"step {step + 1}" if show_length else f"sample {number}"
            fields = (f"{name} {_numbers(state[at][:SHOWN_VALUES])}" for name, at in trajectories.columns.items())
            lines.append(f"- {when}: reward {rewards[step]:.3g}; {'; '.join(fields)}")
    return "\n".join(lines)


def _findings(findings: Sequence[Finding]) -> str:
    if not findings:
        return ""
    return "\n".join(["What its episodes show:", *(f"- {finding.message}" for finding in findings)])


def _other_seeds(seeds: Sequence[Assessment]) -> str:
    if len(seeds) == 1:
        return ""
    values = [seed.fitness.value for seed in seeds if seed.fitness]
    text = f"Its fitness on {len(values)} training seeds, this one first: {_numbers(values)}."
    failing = _first_with_findings(seeds)
    if failing is not seeds[0]:
        text += f" On another of them it fails. {render_feedback([failing])}"
    return text


def _first_with_findings(seeds: Sequence[Assessment]) -> Assessment:
    return next((seed for seed in seeds if seed.findings), seeds[0])


def _may_show_length(assessment: Assessment) -> bool:
    """Where episodes can end early, their length reveals the score, which an unsupervised search must not see."""
    return assessment.candidate.supervision is not None or not assessment.task.can_terminate


def _curve(name: str, values: Sequence[float]) -> str:
    extremes = f"max {max(values):.3g}, mean {np.mean(values):.3g}, min {min(values):.3g}"
    return f"- {name}: {_numbers(values)} ({extremes})"


def _numbers(values: Iterable[float]) -> str:
    # Significant digits, not decimals, or small components would read as zero.
    return ", ".join(f"{value:.3g}" for value in values)
