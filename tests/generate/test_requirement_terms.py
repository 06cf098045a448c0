"""The grammar and the prompts on tasks with requirements."""

import numpy as np
import pytest
from carrying import carrying

from rewardsmith.config.resolve import resolve
from rewardsmith.generate.grammar import Grammar
from rewardsmith.generate.model_proposer import ModelProposer
from rewardsmith.generate.proposer import ProposalRequest
from rewardsmith.generate.terms import Recipe
from rewardsmith.records.arrays import Episode
from rewardsmith.records.candidates import Brief
from rewardsmith.records.evaluation import Evaluation, Finding, Fitness
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState
from rewardsmith.records.task import ActionInfo, FieldInfo, RequirementInfo, TaskInfo, TaskRef
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program

SPEED = RequirementInfo(name="speed_error", field="speed_error", max=0.25, unit="m/s")
POWER = RequirementInfo(name="power", field="power", max=80, unit="W", doc="of all motors", idle_meets=True)
FRESH, REFINE = Brief(), Brief(operator="refine", parents=("parent",))


def limited(task, *requirements, **changes):
    measures = [
        FieldInfo(name=each.field, shape=(), high=4 * each.scale, appended="requirement") for each in requirements
    ]
    return task.model_copy(update={"fields": (*task.fields, *measures), "requirements": requirements} | changes)


def walker(*requirements):
    fields = (
        FieldInfo(name="velocity", shape=(3,), kind="velocity", low=-1, high=1),
        FieldInfo(name="angles", shape=(2,), kind="angle", low=-1, high=1),
        FieldInfo(name="spin", shape=(2,), kind="velocity", low=-9, high=9),
        FieldInfo(name="feet", shape=(4,), role="foot_contact", high=1),
        FieldInfo(name="sliding", shape=(4,), kind="velocity", high=2),
        FieldInfo(name="knees", shape=(4,), role="body_contact", high=1),
    )
    task = TaskInfo(
        ref=TaskRef(name="walker", fingerprint=""),
        goal="Walk.",
        fields=fields,
        action=ActionInfo(kind="box", shape=(2,), low=(-1, -1), high=(1, 1)),
        observation_size=3,
        measure="success",
        episode_steps=50,
        can_terminate=True,
    )
    return limited(task, *requirements or (SPEED, POWER), success_test=False)


def plan(task, steered=True, **values):
    shared = {name: getattr(resolve(values), name) for name in ("seed", "proposer", "generate", "model", "select")}
    unused = {"summarise": False, "reviewer": None, "guidance": (), "given": {}}
    return GeneratePlan(round=1, task=task, count=1, steered=steered, **unused, **shared)


def propose(task, count=1, steered=True, parent=None, finding=None):
    state = SearchState()
    if parent:
        rated = Evaluation(fitness=Fitness(value=-0.5), findings=(finding,))
        state = SearchState(
            members={"parent": EvaluatedCandidate(id="parent", round=1, slot=1, code=parent, evaluation=rated)}
        )
    requests = [ProposalRequest(REFINE if parent else FRESH, seed) for seed in range(count)]
    return [each.reply for each in Grammar(plan(task, steered)).propose(requests, state)]


def weights(code):
    return {term.name: term.weight for term in Recipe.read(code).terms}


def steps(task, **values):
    """An episode whose steps lead to these values of the fields. The other fields are zero."""
    count = len(next(iter(values.values())))
    states = np.zeros((count + 1, sum(field.size for field in task.fields)))
    for name, column in values.items():
        states[1:, task.columns()[name].start] = column
    return Episode(0, states, np.zeros((count, task.action.size))).transitions()


def test_the_first_reward_squares_the_goal_and_charges_a_tenth_for_each_limit(project):
    task = walker()
    with Program(propose(task)[0], task, Limits()) as program:
        paid = program.components(steps(task, speed_error=[0, 0.25, 1], power=[0, 80, 160]))
    assert list(paid) == ["speed_error", "power"]
    assert paid["speed_error"] == pytest.approx([0, -0.5, -8])
    assert paid["power"] == pytest.approx([0, -0.1, -0.2])


def test_each_kind_of_limit_costs_its_ratio_and_an_extreme_only_near_the_limit(project):
    limits = [
        {"min": 2},
        {"min": -2},
        {"min": 0},
        {"max": -2},
        {"max": 0},
        {"min": 1, "max": 2},
        {"min": -3, "max": -1},
    ]
    plain = [RequirementInfo(name=f"r{i}", field=f"r{i}", idle_meets=True, **each) for i, each in enumerate(limits)]
    total = RequirementInfo(name="total", field="total", over="sum", max=100, idle_meets=True)
    peak = RequirementInfo(name="angles", field="angles_measure", over="max", max=2, idle_meets=True)
    task, values = walker(*plain, total, peak), np.array([-5, -2, 0, 1, 1.5, 2, 5])
    measures = {each.field: values for each in plain} | {"total": abs(values), "angles_measure": abs(values)}
    with Program(propose(task)[0], task, Limits()) as program:
        paid = program.components(steps(task, **measures))
    for each in plain:
        assert paid[each.name] == pytest.approx(-0.1 * each.ratio(values))
    assert paid["total"] == pytest.approx(-0.1 * total.ratio(50 * abs(values)))
    # 0.1 * 4 * log(1 + (x - 0.7)^2), where x is 2.5, 1, 0, 0.5, 0.75, 1 and 2.5 times the limit.
    assert paid["angles"] == pytest.approx([-0.5778, -0.0345, 0, 0, -0.001, -0.0345, -0.5778], abs=1e-4)


def test_fresh_rewards_differ_run_and_keep_a_component_for_each_requirement(project):
    task = walker()
    codes = propose(task, 12)
    assert len(set(codes)) == 12
    assert {"support", "slip", "bounce", "body_contact", "action_change", "posture"} <= weights(codes[2]).keys()
    batch = steps(task, speed_error=[0, 1], power=[0, 200])
    with Program(codes[0], task, Limits()) as program:
        for code in codes:
            program.load(code)
            paid = program.components(batch)
            assert paid["speed_error"][1] < paid["speed_error"][0] and paid["power"][1] < paid["power"][0]


def test_without_steering_weights_are_guessed_and_falling_does_not_pay(project):
    task = walker()
    codes = propose(task, 24, steered=False)
    guesses = [weights(code)["power"] for code in codes]
    assert 0.01 <= min(guesses) < 0.03 and 0.3 < max(guesses) <= 1
    with Program(codes[0], task, Limits()) as program:
        for code in codes[:6]:
            program.load(code)
            assert program.total(steps(task, speed_error=[0.5], power=[160])) > 0
    [endless] = propose(task.model_copy(update={"can_terminate": False}), steered=False)
    assert "alive_bonus" not in weights(endless)


def test_a_parent_that_misses_a_limit_gives_way_to_the_next_outline():
    task = walker()
    first, second = propose(task, 2)
    missed = Finding(kind="requirement_missed", message="", components=("power",))
    assert propose(task, parent=first, finding=missed) == [second]


def test_the_parent_is_edited_once_the_fresh_rewards_have_run_out():
    task = walker(SPEED)  # Without a limit, there is no weight to vary.
    [parent] = propose(task)
    missed = Finding(kind="requirement_missed", message="")
    assert len({parent, *propose(task, 8, parent=parent, finding=missed)}) == 9


def test_a_task_with_roles_keeps_its_stages(project):
    task = limited(carrying(), POWER, terminates_on_success=True)
    [parent] = propose(task)
    assert weights(parent) == weights(propose(carrying())[0]) | {"power": pytest.approx(0.1 * 10.5, abs=0.06)}
    [where_ending_is_dropping] = propose(task.model_copy(update={"terminates_on_success": False}))
    assert weights(where_ending_is_dropping).keys() == weights(parent).keys() - {"time"}


@pytest.mark.parametrize("context", ["fields", "class", "source"])
@pytest.mark.parametrize("steered", [False, True])
def test_a_prompt_states_the_requirements_and_the_history(context, steered):
    messages = ModelProposer(plan(walker(), steered, **{"generate.context": context}), None).messages(
        FRESH, SearchState()
    )
    text = "\n".join(message.text for message in messages)
    assert "`power` (of all motors): its mean over the episode must be at most 80 W." in text
    assert all(
        name in text for name in ("next_state.power", "state.prev_action", "state.step", "next_state.terminated")
    )
    assert ("under exactly its name: `speed_error`, `power`" in text) == steered
