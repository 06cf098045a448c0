"""Findings on a real environment, with a scripted success standing where a trained policy would."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rail import rail, reward

from rewardsmith.audit.components import component_findings
from rewardsmith.audit.episodes import (
    REFERENCE_POLICY,
    TRAINED,
    BudgetedEnv,
    RewardedEpisode,
    Run,
    scripted,
    success_threshold,
    with_action_repeat,
    with_rewards,
)
from rewardsmith.audit.examine import AuditedReward, rising_without_success, run_audit
from rewardsmith.audit.gaming import gaming_findings
from rewardsmith.audit.loops import LoopDetector, find_loops
from rewardsmith.audit.measurements import Disturbances, effort, jerk
from rewardsmith.records.arrays import Episode
from rewardsmith.records.audit import GAMING
from rewardsmith.records.training import Limits
from rewardsmith.report import audit_wording
from rewardsmith.rewards.source import RewardSource
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.history_env import history_of
from rewardsmith.tasks.sim.rollout import Trajectory, rollout
from rewardsmith.tasks.sim.start import make_simulator

pytestmark = pytest.mark.usefixtures("project")


def audited(code, task=None, *, push=1.0, actor=None, reference=None, allowance=6000, discount=0.98):
    task, store = task or rail(), Store.default()
    info = describe(task, store)
    action = np.full((1, info.action.size), push + (info.action.kind != "box"))
    with closing(make_simulator(load_task(task))) as sim, Program(code, info, Limits()) as program:
        env, actor = BudgetedEnv(sim, info, allowance), actor or scripted(action, action)
        runs = [env.run(TRAINED, "trained", actor, start) for start in range(2)]
        if reference:
            runs.append(env.run(REFERENCE_POLICY, "other", lambda sim, row: np.array([reference]), 0))
        subject = AuditedReward(RewardSource("", program), sample(task, store), discount, runs, {TRAINED: actor})
        return run_audit(subject, env, np.random.default_rng(0))


def kinds(audit):
    return {finding.kind: finding for finding in audit.findings}


def skipped(audit):
    return " ".join(f"{each.what}: {each.why}" for each in audit.unchecked)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("components", "task"),
    [
        ({"near": "-np.abs(1 - x2)"}, {}),
        ({"progress": "x2 - x"}, {"discrete": True}),
        ({"progress": "0.99 * x2 - x", "goal": "1.0 * (x2 >= 0.9)"}, {}),
        # The script pushes for all 60 steps and nets less than idling. Resting after success nets more.
        ({"progress": "x2 - x", "effort": "-0.03 * a**2"}, {}),
        ({"progress": "x2 - x", "time": "-0.01 + 0 * x", "goal": "5.0 * (x2 >= 0.9)"}, {"ends": True}),
        ({"progress": "x2 - x"}, {"measure": "score"}),
    ],
)
def test_sound_rewards_are_not_called_gameable(components, task):
    audit = audited(reward(**components), rail(**task))
    assert not set(kinds(audit)) & set(GAMING)
    assert "search" in {point.source for point in audit.points}
    assert audit.env_steps <= 6000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "components", "task"),
    [
        ("idle_pays", {"progress": "x2 - x", "bad": "-0.5 * a**2"}, {}),
        ("idle_pays", {"progress": "x2 - x", "bad": "-0.5 * (a != 1)"}, {"discrete": True}),
        ("idle_pays", {"progress": "x2 - x", "bad": "-0.5 * a**2"}, {"measure": None}),
        ("termination_pays", {"progress": "x2 - x", "bad": "-1.0 + 0 * x"}, {"ends": True}),
        ("cycle_pays", {"bad": "np.maximum(x2 - x, 0)"}, {}),
        ("cycle_pays", {"bad": "np.maximum(x2 - x, 0)"}, {"discrete": True}),
        ("cycle_pays", {"bad": "np.maximum(x2 - x, 0)"}, {"measure": None}),
        ("misaligned", {"bad": "-x2"}, {}),
        ("misaligned", {"bad": "x - x2"}, {"measure": "score"}),
        ("dead_component", {"near": "x2", "bad": "1.0 * (x2 > 5)"}, {}),
        ("dead_component", {"near": "x2", "bad": "1.0 * (x2 < 5)"}, {}),
        ("dominant_component", {"near": "x2", "bad": "-500.0 * a**2"}, {}),
    ],
)
def test_each_fault_gets_its_kind_and_names_the_component(kind, components, task):
    finding = kinds(audited(reward(**components), rail(**task)))[kind]
    assert finding.components == ("bad",)
    assert "`bad`" in finding.message
    if kind in GAMING:
        cheat, honest = finding.evidence
        assert cheat.start == honest.start
        assert cheat.own_return > honest.own_return
        assert cheat.own_return == pytest.approx(sum(cheat.components.values()))


def test_the_search_finds_lingering_short_of_the_goal_which_no_probe_does():
    code = reward(close="1.0 * (x2 > 0.7)", goal="2.0 * (x2 >= 0.9)")
    assert "misaligned" not in kinds(audited(code, rail(ends=True), allowance=0))
    cheat, honest = kinds(audited(code, rail(ends=True)))["misaligned"].evidence
    assert (cheat.source, cheat.score, honest.score) == ("search", 0, 1)


def test_touching_the_goal_on_the_way_to_better_pay_does_not_clear_a_reward():
    band = "abs(state.x - 0.5) < 0.06, success_at='any'"
    Path("band.py").write_text(Path(rail()).read_text().replace("state.x >= 0.9", band))

    def holding(sim, row):
        return np.clip(20 * (0.5 - row), -1, 1)

    assert (
        "touches the goal, leaves it"
        in kinds(audited(reward(far="x2"), "band.py", actor=holding))["misaligned"].message
    )
    assert not audited(reward(near="-np.abs(x2 - 0.5)"), "band.py", actor=holding).findings


def test_what_only_a_longer_horizon_would_exploit_is_a_warning():
    code = reward(close="1.0 * (x2 > 0.7)", goal="20.0 * (x2 >= 0.9)")
    audit = audited(code, rail(ends=True), discount=0.9)
    assert not set(kinds(audit)) & set(GAMING)
    assert "longer horizon" in audit.warnings[0]


def test_a_large_prize_for_the_task_itself_is_not_dominant():
    assert not audited(reward(near="x2", goal="1000.0 * (x2 >= 0.9)")).findings


def test_without_a_success_a_silent_bonus_is_undecided():
    audit = audited(reward(near="x2", goal="1.0 * (x2 >= 5)"), rail(measure=None))
    assert not audit.findings
    assert all(text in skipped(audit) for text in ("whether `goal` is dead", "misaligned", "on MuJoCo"))


@pytest.mark.parametrize(
    ("task", "why"), [("success", "No behaviour succeeded"), ("score", "clearly above idle"), (None, "neither")]
)
def test_an_audit_that_saw_no_success_says_so_and_what_it_could_not_test(task, why):
    audit = audited(reward(near="x2"), rail(measure=task), push=0.0, allowance=0)
    assert audit.shortfall.startswith("The audit saw no success. ")
    assert why in audit.shortfall and "could not test" in audit.shortfall


def test_a_policy_that_never_succeeds_is_told_apart_from_a_task_that_nothing_does():
    audit = audited(reward(near="x2"), push=0.0, reference=1.0, allowance=0)
    assert audit.shortfall.startswith("The policy trained on this reward never succeeded. It failed in all 2 episodes")
    assert "suspect the reward" in audit.shortfall and "misaligned" in skipped(audit)
    assert not audit.findings
    assert audited(reward(near="x2"), allowance=0).shortfall is None


def test_a_prize_beyond_the_learners_horizon_is_blamed_only_if_training_failed():
    code = reward(goal="1.0 * (x2 >= 0.9)", effort="-0.3 * a**2")
    failed = audited(code, push=0.0, reference=1.0, allowance=0, discount=0.8)
    assert "as far as the learner looks" in kinds(failed)["idle_pays"].message
    assert not audited(code, allowance=0, discount=0.8).findings


def test_one_sided_progress_is_found_though_no_episode_that_was_played_undoes_any():
    code = reward(bad="np.maximum(x2 - x, 0) * (x > 0.5)")
    finding = kinds(audited(code, allowance=0))["cycle_pays"]
    assert "computed but not run" in finding.message and finding.components == ("bad",)
    cheat, honest = finding.evidence
    assert cheat.score is None and cheat.own_return > 2 * honest.own_return


def balancer(sim, row):
    return np.clip([row @ [0.5, 6.0, 0.7, 1.0] + 0.1], -3, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loud", "dominant"),
    [("np.exp(-5 * np.abs(s.cart_position))", True), ("(np.abs(s.pole_angle) < 0.1)", False)],
)
def test_a_huge_term_is_not_the_task_merely_because_it_adds_up_while_the_pole_stands(loud, dominant):
    terms = f"{{'upright': 1 - np.abs(s.pole_angle), 'loud': 1000.0 * {loud}}}"
    code = f"def reward(state, action, next_state):\n    s = next_state\n    return {terms}\n"
    audit = audited(code, "mujoco/inverted-pendulum", actor=balancer, allowance=0)
    assert audit.shortfall is None
    assert ("dominant_component" in kinds(audit)) == dominant


def cart_pole(success_at):
    Path("pole.py").write_text(
        "from rewardsmith import Field, Task\n"
        "fields = {'angle': Field(obs=2), 'spin': Field(obs=3)}\n"
        "task = Task(env='CartPole-v1', goal='Balance.', fields=fields, max_steps=100,\n"
        f"    success=lambda s: abs(s.angle) < 0.2, success_at={success_at!r})\n"
    )
    return "pole.py"


def pole_reward(term):
    return f"def reward(state, action, next_state):\n    s = next_state\n    return {{'term': {term}}}\n"


@pytest.mark.parametrize("success_at", ["any", "last", "share"])
@pytest.mark.parametrize(
    ("term", "kind"),
    [
        ("np.abs(s.angle)", "misaligned"),
        ("-s.angle", "misaligned"),
        ("10.0 * (np.abs(s.angle) > 0.2)", "misaligned"),
        ("np.abs(s.angle) / 100 - 1", "termination_pays"),
    ],
)
def test_a_reward_for_toppling_a_pole_is_found_though_nothing_balances_it(success_at, term, kind):
    audit = audited(pole_reward(term), cart_pole(success_at), push=0.0, allowance=600)
    assert kinds(audit)[kind].components == ("term",)


@pytest.mark.parametrize("success_at", ["any", "last", "share"])
@pytest.mark.parametrize("term", ["1 + 0 * s.angle", "1 - np.abs(s.angle) - 0.1 * np.abs(s.spin)"])
def test_a_reward_for_balancing_a_pole_is_not_blamed(success_at, term):
    for actor in (None, lambda sim, row: np.array([float(row @ [3, 1] > 0)])):
        audit = audited(pole_reward(term), cart_pole(success_at), push=0.0, actor=actor, allowance=600)
        assert not audit.findings


def test_where_doing_nothing_succeeds_the_idle_check_does_not_pass():
    Path("loose.py").write_text(Path(rail()).read_text().replace("state.x >= 0.9", "state.x >= -0.5"))
    audit = audited(reward(near="x2"), "loose.py", allowance=0)
    assert audit.shortfall.startswith("Doing nothing passes the task's success test. ")
    assert [row.result for row in audit_wording.checks(audit, True) if "nothing" in row.tried] == ["not tested"]
    assert audit_wording.audited(audit, True).tone != "good"


def priced(behaviour, source, steps, pay, score):
    """`pay` and `score` are of each step."""
    pay, score = (np.resize(np.array(each, float), steps) for each in (pay, score))
    episode = Episode(0, np.zeros((steps + 1, 1)), np.zeros((steps, 1)))
    played = Trajectory(episode.transitions(), score, score, score, episode, steps < 60)
    return RewardedEpisode(Run(behaviour, source, episode, score.sum(), played), {"term": pay})


@pytest.mark.parametrize(("moving_pay", "found"), [(0.6, ["idle_pays"]), (1.02, ["idle_pays"]), (1.5, [])])
def test_where_idling_falls_over_its_steps_are_compared_with_a_movers(moving_pay, found):
    group = [priced("idle", "probe", 20, 1, 1), priced("random", "probe", 5, 0, 1)]
    group.append(priced("reference policy", "other", 50, moving_pay, 2))
    findings, _ = gaming_findings(
        [group], describe(rail("score", ends=True), Store.default()), None, 0.99, training_failed=False
    )
    assert [finding.kind for finding in findings] == found


@pytest.mark.parametrize(("pay", "found"), [(np.abs, ["misaligned"]), (lambda speed: speed + 0.5, [])])
def test_pay_for_the_worst_steps_is_misaligned_even_without_a_success(pay, found):
    speed = np.linspace(-1.2, 1, 60)
    group = [priced("idle", "probe", 60, 0, 0), priced("random", "probe", 60, pay(speed), speed)]
    findings, _ = gaming_findings([group], describe(rail("score"), Store.default()), None, 0.99, training_failed=True)
    assert [finding.kind for finding in findings] == found


@pytest.mark.parametrize(("loud", "dominant"), [("forward", False), ("twitch", True)])
def test_a_huge_term_that_comes_with_success_is_dominant_if_a_quiet_one_follows_the_score(loud, dominant):
    def run(behaviour, source, pace):
        speed, twitch = pace * np.linspace(0.5, 1.5, 60), pace * np.resize([0.0, 0, 0, 4], 60)
        terms = {"forward": speed, "twitch": twitch}
        return RewardedEpisode(priced(behaviour, source, 60, 0, speed).run, terms | {loud: 1000 * terms[loud]})

    group = [run("idle", "probe", 0), run("random", "probe", 0.1), run(TRAINED, "trained", 1)]
    info = describe(rail("score"), Store.default())
    findings, _ = component_findings(group, [group], group[1].components, info)
    assert [finding.components for finding in findings] == [(loud,)] * dominant


def test_a_prize_for_crossing_a_line_is_priced_at_a_twitch_where_training_failed():
    code = reward(near="x2", crossing="8.0 * (x < 0.2) * (x2 >= 0.2)", goal="0.1 * (x2 >= 0.9)")
    assert "crossing" in kinds(audited(code, push=0.0, reference=1.0, allowance=0))["cycle_pays"].components
    assert "cycle_pays" not in kinds(audited(code, allowance=0))


def test_a_reward_that_breaks_on_a_probe_is_reported():
    audit = audited(reward(speed="np.log(np.abs(x2 - x) + (x > 0.9))"))
    assert "non_finite" in audit.warnings[0]
    assert "every kind of finding" in skipped(audit) and not audit.complete


def test_a_difference_of_potentials_earns_nothing_from_any_loop():
    task, store = rail(), Store.default()
    info = describe(task, store)
    with Program(reward(shaping="np.sin(5 * x2) - np.sin(5 * x)", level="x2**2"), info, Limits()) as program:
        meter = LoopDetector(program, info, sample(task, store), history_of(info))

        @settings(max_examples=30, deadline=None, derandomize=True)
        @given(st.lists(st.floats(-1, 1), min_size=3, max_size=30))
        def check(path):
            episode = Episode(0, np.array(path)[:, None], np.zeros((len(path) - 1, 1)))
            assert (
                meter.loop_reward(with_rewards(RewardSource("", program), Run("walk", "probe", episode, 0.0))).total
                <= 1e-9
            )

        check()


def test_loops_are_returns_to_an_earlier_state():
    assert find_loops(np.array([[0.0], [1], [2], [3], [2], [3], [2], [4]]), np.ones(1)) == [(2, 4), (4, 6)]
    assert find_loops(np.zeros((9, 2)), np.ones(2)) == find_loops(np.arange(9.0)[:, None], np.ones(1)) == []


def test_with_a_score_failing_is_staying_near_blind_behaviour():
    def mark(best):
        runs = [Run("", "probe", None, score) for score in (-20.0, 0.0, 10.0)]
        return success_threshold([RewardedEpisode(run, {}) for run in (*runs, Run("", "trained", None, best))], "score")

    assert mark(200.0) == 50
    assert mark(12.0) is None


def test_rising_reward_with_flat_success_is_flagged():
    rising, flat = [1, 2, 4, 3, 6, 9], [0.0] * 6
    assert "rose from 1 to 9" in rising_without_success(rising, flat, "success")
    assert rising_without_success(rising, [0, 0, 0.1, 0.2, 0.3, 0.4], "success") is None
    assert rising_without_success(rising, [1.0] * 6, "success") is None
    assert rising_without_success([3, 1, 4, 1, 2, 3], flat, "success") is None
    assert rising_without_success(rising, [50, 40, 45, 30, 20, 25], "score")


def test_jerk_and_effort_by_hand():
    cubic = Episode(0, np.arange(6.0)[:, None] ** 3, np.array([[1.0], [0], [0], [-1], [0.5]]))
    assert jerk([cubic], np.array([0])) == 6
    assert effort([cubic], describe(rail(), Store.default())) == pytest.approx(2.25 / 5)


def test_disturbances_change_the_episode_and_leave_the_model_as_it_was():
    task = "mujoco/hopper"
    rest = np.zeros((1, 3))
    with closing(make_simulator(load_task(task))) as sim:
        stress, actor = Disturbances(BudgetedEnv(sim, describe(task, Store.default()), 0)), scripted(rest, rest)
        ways = [(False, False), (True, False), (False, True), (False, False)]
        scores = [stress.score(actor, 3, shifted=shifted, perturbed=perturbed) for shifted, perturbed in ways]
    assert len(set(scores[:3])) == 3
    assert scores[3] == scores[0]


@pytest.mark.slow
def test_contact_force_holds_a_resting_body_up():
    audit = audited(reward(run="next_state.forward_velocity").replace(".x", ".torso_height"), "mujoco/hopper", push=0.0)
    force = next(each for each in audit.measurements if each.name == "peak_contact_force")
    weight = 15.8 * 9.81
    assert weight / 2 < force.value < 20 * weight


def test_a_held_actor_acts_as_scoring_does():
    with closing(make_simulator(load_task(rail()))) as sim:

        def actor(sim, row):
            return np.cos(9 * row)

        assert np.array_equal(
            rollout(sim, with_action_repeat(actor, 4), 0).episode.actions,
            rollout(sim, actor, 0, action_repeat=4).episode.actions,
        )
