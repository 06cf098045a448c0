"""Ranking, findings, feedback and notes on constructed episodes of a task with requirements."""

import numpy as np
import pytest

from rewardsmith.config.settings import EvaluateSettings, FeedbackSettings
from rewardsmith.evaluate.evaluator import MeanTaskFitness, PeakTaskFitness, Round, TaskFitness
from rewardsmith.evaluate.feedback import Assessment, render_feedback
from rewardsmith.evaluate.findings import PolicyRun, check_policy
from rewardsmith.evaluate.gait import gait_findings
from rewardsmith.records.arrays import Episode
from rewardsmith.records.evaluation import Benchmark, Supervision, TrainedCandidate
from rewardsmith.records.requirements import requirement_results, with_unit
from rewardsmith.records.state import SearchState
from rewardsmith.records.summary import Confirmed
from rewardsmith.records.task import ActionInfo, FieldInfo, RequirementInfo, TaskInfo, TaskRef
from rewardsmith.records.training import Curves, TrainResult
from rewardsmith.rewards.source import RewardSource
from rewardsmith.search.finish.tradeoffs import tradeoff_notes

SPEED = RequirementInfo(name="speed", field="speed", min=1, unit="m/s")
POWER = RequirementInfo(name="power", field="power", max=80, unit="W", idle_meets=True)
TASK = TaskInfo(
    ref=TaskRef(name="walker", fingerprint=""),
    goal="Walk.",
    fields=(
        FieldInfo(name="feet", shape=(4,), role="foot_contact"),
        FieldInfo(name="knee", shape=(), role="body_contact"),
    ),
    action=ActionInfo(kind="box", shape=(1,), low=(-1,), high=(1,)),
    observation_size=5,
    measure="success",
    episode_steps=100,
    can_terminate=True,
    requirements=(SPEED, POWER),
)
PHASE = np.arange(101) % 10 < 5


def episodes_of(*episodes):
    """Each is (speed, power), with a third value if it fell after that share of its steps."""
    scores = tuple(float(len(each) == 2 and SPEED.meets(each[0]) and POWER.meets(each[1])) for each in episodes)
    return Benchmark(
        scores=scores,
        final=scores,
        requirements={"speed": tuple(each[0] for each in episodes), "power": tuple(each[1] for each in episodes)},
        terminated=tuple(len(each) == 3 for each in episodes),
        lasted=tuple(each[2] if len(each) == 3 else 1 for each in episodes),
    )


def candidate(id, benchmark):
    curves = Curves(env_steps=(10,), components={"power": (-0.123,), "other": (0.5,)}, episode_length=(100,))
    supervision = Supervision(benchmark=benchmark, curve=(0,)) if benchmark else None
    return TrainedCandidate(id=id, code="", curves=curves, episodes="", supervision=supervision)


def gait(feet=(PHASE, ~PHASE, ~PHASE, PHASE), knee=0, actions=None):
    columns = [np.broadcast_to(each, 101) for each in (*feet, knee)]
    actions = np.sin(np.arange(100) * np.pi / 5) if actions is None else actions
    return Episode(0, np.column_stack(columns).astype(float), actions[:, None])


@pytest.mark.parametrize("evaluator", [TaskFitness, PeakTaskFitness, MeanTaskFitness])
def test_candidates_rank_by_score_and_then_by_violation(evaluator):
    policies = {
        "passes": episodes_of((1, 70), (1, 70)),
        "half": episodes_of((1, 70), (0, 500, 0.1)),
        "near": episodes_of((1, 90), (1, 90)),
        "far": episodes_of((1, 200), (1, 200)),
        "falls": episodes_of((1, 70, 0.9), (1, 70, 0.9)),
    }
    round = Round([candidate(*each) for each in policies.items()], SearchState(), requirements=TASK.requirements)
    fitness = evaluator(EvaluateSettings()).rate(round).fitness
    keys = [(fitness[id].value, fitness[id].tiebreak) for id in policies]
    assert keys == sorted(set(keys), reverse=True)
    assert 0 > fitness["near"].value > fitness["far"].value > fitness["falls"].value


def test_findings_name_falls_and_each_violation_with_its_figures():
    benchmark = episodes_of((0.5, 120), (0.7, 60), (0.9, 60, 0.2))
    findings = check_policy(PolicyRun(TASK, [gait()], benchmark, TrainResult(), RewardSource("sparse")))
    assert [(each.kind, each.components) for each in findings] == [
        ("falls", ()),
        ("requirement_missed", ("speed",)),
        ("requirement_missed", ("power",)),
    ]
    assert "1 of 3 episodes end early, typically after 20 of 100 steps" in findings[0].message
    assert (
        "at least 1 m/s, and misses that in 3 of 3 episodes: it is 0.7 m/s on average, and 0.5" in findings[1].message
    )


@pytest.mark.parametrize(
    ("episode", "kinds", "words"),
    [
        (gait(), [], ""),
        (gait(feet=(1, 1, 1, 1)), ["standing_still"], "at 100% of the steps"),
        (gait(feet=(PHASE,) * 4), ["pronking"], "in the air at 50%"),
        (gait(feet=(PHASE, ~PHASE, 1, PHASE)), ["drags_foot"], "drags `feet[2]`"),
        (gait(feet=(PHASE, ~PHASE, ~PHASE, 0)), ["carries_foot"], "carries `feet[3]`"),
        (gait(knee=PHASE), ["kneeling"], "`knee` shows contact at 50%"),
        (gait(actions=0.2 * (-1.0) ** np.arange(100)), ["jitter"], "20% of their range"),
    ],
)
def test_each_fault_of_a_gait_is_named_and_a_trot_has_none(episode, kinds, words):
    findings = gait_findings(TASK, [episode])
    assert [each.kind for each in findings] == kinds
    assert words in "".join(each.message for each in findings)


def test_an_episode_of_one_step_has_no_jitter():
    assert gait_findings(TASK, [Episode(0, np.zeros((2, 5)), np.zeros((1, 1)))]) == []


def test_only_a_supervised_search_is_told_the_measured_values():
    told, untold = (
        render_feedback([Assessment(candidate("a", benchmark), TASK, FeedbackSettings())])
        for benchmark in (episodes_of((1, 98.4)), None)
    )
    assert "power: 98.4 W (must be at most 80 W), met in 0%" in told
    assert "power" not in untold and "other" in untold


def test_a_value_is_never_rounded_onto_the_other_side_of_its_limit():
    assert [with_unit(value, POWER) for value in (80.004, 79.996, 12345.6)] == ["80.004 W", "80 W", "12300 W"]


def notes(**policies):
    winner = policies["winner"]
    results = requirement_results([winner], TASK.requirements)
    confirmed = Confirmed(mean=winner.score, low=0, high=1, seeds=(winner.score,), episodes=1, requirements=results)
    return list(tradeoff_notes(confirmed, policies, TASK.requirements))


def test_notes_name_the_requirements_that_conflict_and_the_best_trade_off():
    fell = episodes_of((1, 10, 0.1))
    missed, conflict, best = notes(winner=episodes_of((1, 100)), slow=episodes_of((0.4, 60)), fell=fell)
    assert "misses `power` (at most 80 W) in 100% of the episodes, with a mean of 100 W" in missed
    assert conflict.startswith("A likely conflict: none of 2 trained policies met `power` together with `speed`.")
    assert "With `power` met, the best `speed` was 0.4 m/s, by slow." in conflict
    assert "that of winner. It meets `speed`, and misses `power` (at most 80 W)" in best


def test_no_conflict_is_claimed_if_one_policy_met_both_or_none_met_one():
    assert len(notes(winner=episodes_of((1, 100)), lucky=episodes_of((1, 70)))) == 1
    assert notes(winner=episodes_of((1, 70))) == []
    assert "No trained policy met `power`: the best was 100 W" in notes(winner=episodes_of((1, 100)))[1]
