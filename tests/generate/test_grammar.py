import numpy as np
import pytest
from task_files import LAKE, MOUNTAIN_CAR, WALKER, WALKER_ENV, save

from rewardsmith.config.resolve import resolve
from rewardsmith.generate.grammar import Grammar
from rewardsmith.generate.proposer import ProposalRequest
from rewardsmith.generate.stages import STRATEGIES, Stages
from rewardsmith.generate.terms import Recipe
from rewardsmith.records.arrays import Transitions
from rewardsmith.records.candidates import Brief
from rewardsmith.records.evaluation import Evaluation, Finding, Fitness
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState
from rewardsmith.records.task import FieldInfo, MotionStats
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.sim.describe import describe


def grammar(task, **values):
    s = resolve(values)
    shared = {name: getattr(s, name) for name in ("seed", "proposer", "generate", "model", "select")}
    return Grammar(
        GeneratePlan(round=1, task=task, count=1, summarise=False, reviewer=None, guidance=(), given={}, **shared)
    )


def propose(grammar, state, brief, count=6):
    return [draft.reply for draft in grammar.propose([ProposalRequest(brief, seed) for seed in range(count)], state)]


def state_of(codes, fitness=0.5, **evaluation):
    rated = Evaluation(fitness=Fitness(value=fitness), **evaluation)
    members = [
        EvaluatedCandidate(id=f"m{i}", round=1, slot=i, code=code, evaluation=rated) for i, code in enumerate(codes)
    ]
    return SearchState(round=1, members={member.id: member for member in members})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["metaworld/reach", "mujoco/hopper", "minigrid/door-key-5x5", "car", "lake", "walker"])
def test_every_operator_writes_distinct_rewards_that_run(project, name):
    own = {"car": MOUNTAIN_CAR, "lake": LAKE, "walker": WALKER}
    name = save(project, own[name], walker_env=WALKER_ENV) if name in own else name
    task, batch = describe(name, Store.default()), sample(name, Store.default())
    writer = grammar(task, **{"generate.observation": True})
    codes = propose(writer, SearchState(), Brief())
    assert len(set(codes)) == 6
    state = state_of(codes)
    for operator in ("refine", "mutate", "structure", "weights", "different", "path"):
        children = propose(writer, state, Brief(operator=operator, parents=("m0",)))
        assert not set(children) & {member.code for member in state.members.values()}
        codes += children
    codes += propose(writer, state, Brief(operator="crossover", parents=("m0", "m2")))
    with Program(codes[0], task, Limits()) as program:
        for code in codes:
            program.load(code)
            assert np.isfinite(program.total(batch)).all()
            assert len(program.observe(batch.state[:3])) == 3


def test_it_reads_nothing_of_a_tasks_name_or_wording(project):
    task = describe("metaworld/reach", Store.default())
    blank = task.model_copy(
        update={
            "goal": "",
            "ref": task.ref.model_copy(update={"name": "", "fingerprint": ""}),
            "fields": tuple(field.model_copy(update={"doc": "", "source": ""}) for field in task.fields),
        }
    )
    assert propose(grammar(task), SearchState(), Brief()) == propose(grammar(blank), SearchState(), Brief())


def test_a_weights_edit_keeps_the_terms_of_a_users_own_reward(project):
    code = (
        "import numpy as np\n\ndef reward(s, a, n):\n  gap = n.has_key - s.has_key  # mine\n"
        "  return {'got key': 2 * gap, 'rest': -0.5 * n.door_open + 1}\n"
    )
    writer = grammar(describe("minigrid/door-key-5x5", Store.default()))
    for child in propose(writer, state_of([code]), Brief(operator="weights", parents=("m0",)), 3):
        assert "# mine" in child
        assert [t.expression for t in Recipe.read(child).terms] == ["gap", "(-0.5 * n.door_open + 1)"]


def test_a_diagnosed_flood_becomes_a_one_off_payment(project):
    code = "import numpy as np\n\ndef reward(s, a, n):\n    return {'has_key_held': 2.0 * n.has_key, 'g': n.at_goal}\n"
    writer = grammar(describe("minigrid/door-key-5x5", Store.default()))
    state = state_of([code], 0.0, diagnoses={"flooding": ("has_key_held",)})
    [child] = propose(writer, state, Brief(operator="refine", parents=("m0",)), 1)
    assert "2.0 * (n.has_key - s.has_key)" in child
    assert "held" not in child


def test_the_first_round_differs_in_strategy_and_each_stage_waits_for_the_one_before(project):
    task = describe("metaworld/pick-place", Store.default())
    codes = propose(grammar(task), SearchState(), Brief())
    assert len({frozenset(term.name for term in Recipe.read(code).terms) for code in codes}) == 6

    def paid(code, hand, item, opening):
        row = np.array([[*hand, *hand, opening, *item, 0, 0, 0, 1, 0, 0.85, 0.2]])
        with Program(code, task, Limits()) as program:
            return {name: v.item() for name, v in program.components(Transitions(row, np.zeros((1, 4)), row)).items()}

    table, lifted, goal = (0, 0.65, 0.02), (0, 0.65, 0.1), (0, 0.85, 0.2)
    steps = [(lifted, table, 1), (table, table, 1), (table, table, 0.45), (lifted, lifted, 0.45), (goal, goal, 0.45)]
    totals = [sum(paid(codes[0], *step).values()) for step in steps]
    assert totals == sorted(set(totals))
    unheld = paid(codes[0], (0, 0.5, 0.3), lifted, 0.3)
    assert [unheld[name] for name in ("close", "lift", "carry")] == pytest.approx([0, 0, 0], abs=1e-4)


def test_milestones_pay_nothing_for_a_loop_and_charge_nothing_for_dropping_a_used_key(project):
    task = describe("minigrid/key-corridor", Store.default())
    [code] = propose(grammar(task), SearchState(), Brief(), 1)

    def paid(*moments):
        rows = np.array(
            [[*at, 1, 0, *key, 4, 3, 5, 3, key == at, unlocked, unlocked, 0] for at, key, unlocked in moments]
        )
        with Program(code, task, Limits()) as program:
            parts = program.components(Transitions(rows[:-1], np.zeros((len(rows) - 1, 1)), rows[1:]))
        return sum(values.sum() for name, values in parts.items() if name != "time_cost")

    beside, holding = ((1, 1), (2, 1), 0), ((1, 1), (1, 1), 0)
    assert paid(beside, holding) > 0
    assert paid(beside, holding, ((2, 2), (2, 2), 0), ((2, 2), (2, 1), 0), beside) == pytest.approx(0)
    assert paid(((3, 3), (3, 3), 1), ((3, 3), (3, 2), 1)) == pytest.approx(0)


def test_hoisting_pays_for_going_over_an_obstacle_and_not_for_pressing_against_it(project):
    task = describe("metaworld/bin-picking", Store.default())
    [hoisting] = [weights for weights in STRATEGIES.values() if "hoist" in weights]
    code = Stages.of(task).recipe(hoisting).code()
    start, goal = (np.array(task.having(role)[0].start) for role in ("object", "goal"))
    up, middle = np.array([0, 0, 0.12]), (start + goal) / 2

    def paid(item):
        row = np.array([[*item, *item, 0.45, *item, 0, 0, 0, 1, *goal]])
        with Program(code, task, Limits()) as program:
            return program.total(Transitions(row, np.zeros((1, 4)), row)).item()

    over = [paid(item) for item in (start, start + up, middle + up, goal + up / 2, goal)]
    assert over == sorted(set(over))
    assert paid(np.array([*middle[:2], start[2]])) < paid(start + up)


def test_a_faulty_parent_leaves_room_for_untried_strategies(project):
    writer = grammar(describe("metaworld/pick-place", Store.default()))
    findings = (Finding(kind="object_unreached", message=""),)
    state = state_of(propose(writer, SearchState(), Brief(), 6), 0.5, findings=findings)
    children = writer.propose([ProposalRequest(Brief(operator="refine", parents=("m0",)), n) for n in range(3)], state)
    assert [child.idea for child in children] == list(STRATEGIES)[6:]


@pytest.mark.parametrize(("operator", "faults"), [("given", ["object_unreached"]), ("fresh", [])])
def test_a_users_reward_and_a_sound_one_are_edited(project, operator, faults):
    writer = grammar(describe("metaworld/pick-place", Store.default()))
    [code] = propose(writer, SearchState(), Brief(), 1)
    rated = Evaluation(fitness=Fitness(value=0.5), findings=[Finding(kind=kind, message="") for kind in faults])
    parent = EvaluatedCandidate(
        id="m0", round=1, slot=0, code=code + "# mine\n", brief=Brief(operator=operator), evaluation=rated
    )
    children = propose(writer, SearchState(round=1, members={"m0": parent}), Brief(operator="refine", parents=("m0",)))
    assert all("# mine" in child and child != parent.code for child in children)


@pytest.mark.parametrize(("lasts", "terms"), [(1000, {"time_cost"}), (20, {"time_cost", "time_bonus"})])
def test_roles_make_places_and_staying_alive_is_tried_where_random_actions_crash(project, lasts, terms):
    task = describe(save(project, MOUNTAIN_CAR), Store.default())
    roles = {"bird": "effector", "gap": "goal"}
    fields = tuple(FieldInfo(name=n, shape=(1,), kind="other", role=role, low=0, high=1) for n, role in roles.items())
    changes = {"fields": fields, "episode_steps": 1000, "pace": MotionStats(episode_steps=lasts)}
    codes = propose(grammar(task.model_copy(update=changes)), SearchState(), Brief(), 8)
    assert all('"bird_to_gap_' in code for code in codes)
    assert {term.name for code in codes for term in Recipe.read(code).terms if "time" in term.name} == terms


@pytest.mark.parametrize("shapes", [((), ()), ((3, 2), (3, 2)), ((3, 2), (2,)), ((2,), (2, 2, 2)), ((2, 2), (5,))])
@pytest.mark.parametrize("roles", [("effector", "goal"), (None, None)])
def test_fields_of_any_shape_are_used(project, shapes, roles):
    fields = tuple(
        FieldInfo(name=name, shape=shape, role=role, low=0, high=4)
        for name, shape, role in zip(("tips", "spots"), shapes, roles, strict=True)
    )
    task = describe(save(project, MOUNTAIN_CAR), Store.default()).model_copy(update={"fields": fields})
    writer = grammar(task, **{"generate.observation": True})
    assert {field.name for feature in writer.features for field in feature.fields} == {"tips", "spots"}

    rows = np.array([[3.0] * fields[0].size + [1.0] * fields[1].size] * 7)
    batch = Transitions(rows, np.zeros((7, 1)), rows)
    codes = propose(writer, SearchState(), Brief(), 12)
    assert all("next_state.tips" in code or "next_state.spots" in code for code in codes)
    with Program(codes[0], task, Limits()) as program:
        assert len(program.observe(rows)) == 7
        for feature in writer.features:
            program.load(Recipe().plus(feature, feature.forms[0], 1.0).code())
            assert program.total(batch).shape == (7,)
            if feature.family == "distance":
                assert program.total(batch) == pytest.approx(-2 * np.sqrt(2) if shapes[0] else -2)


def test_an_array_that_random_actions_never_change_is_used_if_it_is_all_there_is(project):
    task = describe(save(project, MOUNTAIN_CAR), Store.default())
    writer = grammar(task.model_copy(update={"fields": (FieldInfo(name="box", shape=(2,)),)}))
    assert "next_state.box" in propose(writer, SearchState(), Brief(), 1)[0]
