from pathlib import Path

import pytest
from task_files import MOUNTAIN_CAR

from rewardsmith.errors import InputError
from rewardsmith.studies.ablate import ablate_cost
from rewardsmith.studies.climb import climb_cost
from rewardsmith.studies.compare import compare_cost
from rewardsmith.studies.spec import ClimbStudy, CompareStudy, load_study

SHIPPED = Path(__file__).parents[2] / "studies"
NESTED_ALIASES = "space:\n  k0: &a0 [1, 2]\n" + "".join(
    f"  k{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(10)
)


def test_values_narrow_the_study_and_keep_something_held_out():
    default = ClimbStudy()
    [held] = default.held_out.tasks
    study = load_study(ClimbStudy, None, {"task": held, "method": "card", "seed": 7, "search": {"rounds": 5}})
    assert (study.tasks, study.start, study.seeds, study.rounds) == ((held,), "card", (7,), 5)
    assert (study.confirmation.tasks, study.confirmation.seeds) == (default.tasks[:1], (8,))


def test_a_file_as_people_save_it_with_paths_beside_it(project):
    folder = Path("my studies")
    folder.mkdir()
    (folder / "car.py").write_text(MOUNTAIN_CAR)
    text = "Tasks: car.py\nseeds: [4]\nmethods: [card, own.yaml]\nsettings:\n  train:\n    steps: 1e3\n  workers:\n"
    (folder / "s.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    study = load_study(CompareStudy, folder / "s.yaml", {"report.episodes": 3})
    assert (study.tasks, study.methods) == (("my studies/car.py",), ("card", "my studies/own.yaml"))
    assert (study.seeds, study.settings["train.steps"], study.settings["report.episodes"]) == ((4,), 1000, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rounds: 2\ntrails: 3", "line 2.*'trials'"),
        ("task: mujoco/hopper", "Use `tasks`"),
        ("# nothing", "is empty"),
        ("format: 2", "Upgrade"),
        (NESTED_ALIASES, "aliases"),
        ("seeds: [1, 1]", "line 1: seeds.*once"),
        ("seeds: [1]\neffect: 0.1", "line 2: `effect` decides"),
        ("effect: 0", "line 1: effect"),
        ("effect: 0.001", "more than 1,000 seeds"),
        ("space: {evaluate.success_at: [any, share]}", "same in every search"),
        ("space: {train.seeds: [1, 2]}\ntry_first: {train.seeds: 3}", "no option 3"),
        ("seeds: 10", "line 1: seeds: 10 may mean one seed or so many"),
        ("seeds: []", "line 1: seeds"),
        ("trials: 1000000", "line 1: trials"),
        ("tasks: [mujoco/hoper]", "mujoco/hopper"),
        ("start: eurika", "eureka"),
        ("settings: {seed: 1}", "`seeds`"),
        ("settings: fast", "indented"),
        ("settings:\n  train.steps: many", "line 2: train.steps"),
        ("seeds: [1]\nheld_out: {seeds: [1]}", "both"),
        ("held_out: {task: [mujoco/hopper]}", "line 1: held_out.task"),
        ("space: {train.checkpoint: [last]}", "line 1: space"),
        ("space: {train.checkpoint: [last, best]}", "cannot be 'best'"),
        ("space: {train.chekpoint: [a, b]}", "train.checkpoint"),
        ("space: {train.steps: [1, 2]}", "same in every search"),
        ("space: {train.warm_start: [true, null]}", "null"),
        ("space: {train.warm_start: [true, false], g: [{}, {train.warm_start: true}]}", "one group"),
    ],
)
def test_mistakes_name_their_cause(project, text, message):
    Path("s.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        climb_cost("s.yaml")


def test_a_misspelt_value_points_to_a_study_key_or_a_setting():
    for key, meant in (("seds", "seeds"), ("train.step", "train.steps")):
        with pytest.raises(InputError, match=meant):
            load_study(CompareStudy, None, {key: 1})


@pytest.mark.slow
def test_the_shipped_studies_can_run(project):
    for name, cost in (("climb", climb_cost), ("compare", compare_cost), ("ablate", ablate_cost)):
        assert cost(SHIPPED / f"{name}.yaml").model_calls == 0
    for name, cost in (("climb-limits", climb_cost), ("ablate-limits", ablate_cost)):
        assert cost(SHIPPED / f"{name}.yaml", {"task": "limits/hopper", "effect": 0.15}).detectable_effect <= 0.15
    named = {"task": "mujoco/hopper", "model.name": "some-model", "judge.name": "some-judge"}
    paper = compare_cost(SHIPPED / "paper.yaml", named)
    card, rf_agent, others = 5, 38, 7 * 40
    assert (paper.searches, paper.env_steps) == (90, 10 * (card + rf_agent + others) * 1_000_000) and paper.tokens


def test_an_effect_takes_the_fewest_seeds_that_detect_it_and_the_quoted_cost(project):
    Path("s.yaml").write_text("tasks: [minigrid/door-key-5x5]\nmethods: [eureka]\nseeds: [0, 1, 2, 3, 4, 5]")
    [quoted] = (each for each in compare_cost("s.yaml").to_detect if each.effect == 0.1)
    asked = compare_cost("s.yaml", {"effect": 0.1})
    assert (asked.seeds, asked.total_steps) == (quoted.seeds, quoted.cost.total_steps)
    assert 85 <= asked.seeds <= 95  # A plain t-test needs 85.
    assert (
        asked.detectable_effect <= 0.1 < compare_cost("s.yaml", {"seeds": [*range(asked.seeds - 1)]}).detectable_effect
    )
    assert compare_cost("s.yaml", {"effect": 0.1, "deviation": 0.1}).seeds < asked.seeds / 2


@pytest.mark.parametrize("cost", [compare_cost, ablate_cost, climb_cost])
def test_a_score_in_a_unit_of_its_own_is_not_taken_to_be_as_steady_as_a_success_rate(project, cost):
    balancing = {"task": "mujoco/inverted-pendulum"}  # It scores hundreds of steps.
    plan = cost(None, balancing | {"seeds": [*range(20)]})
    assert (plan.detectable_effect, plan.to_detect) == (None, ()) and "set `deviation`" in plan.describe()
    with pytest.raises(InputError, match="`effect` needs `deviation`"):
        cost(None, balancing | {"effect": 30})

    plan = cost(None, balancing | {"effect": 30, "deviation": 36})
    assert 25 < plan.detectable_effect <= 30 and [each.effect for each in plan.to_detect[:2]] == [20, 10]


def test_presets_that_differ_only_in_what_a_model_reads_are_costed_once(project):
    values = {"task": "minigrid/door-key-5x5", "seed": 0, "methods": ["diagnostic-metrics", "diagnostic-static"]}
    assert compare_cost(None, values).searches == 2
    assert compare_cost(None, values | {"model.name": "some-model"}).searches == 3


def test_findings_make_another_search_even_without_parents_if_a_model_is_asked(project):
    Path("varied.yaml").write_text("extends: best-of-n\nchoices: {feedback.findings: true}")
    values = {"task": "minigrid/door-key-5x5", "seed": 0, "methods": ["varied.yaml"]}
    assert compare_cost(None, values).searches == 1
    assert compare_cost(None, values | {"model.name": "some-model"}).searches == 2


def test_a_study_keeps_its_own_few_confirmation_seeds():
    assert load_study(CompareStudy).settings["report.confirm_seeds"] == 2
    assert compare_cost(None, {"report.confirm_seeds": 5}).total_steps > compare_cost().total_steps


def test_the_recorded_study_keeps_learner_options_but_not_workers():
    recorded = load_study(CompareStudy, None, {"train.options.gamma": 0.9, "workers": 2}).decisive()["settings"]
    assert recorded["train.options.gamma"] == 0.9 and "workers" not in recorded
