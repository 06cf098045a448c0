import html
import json
import re
import shlex
from pathlib import Path

import optuna
import pytest

from rewardsmith.config.resolve import resolve
from rewardsmith.config.values import parse_assignments, project_values
from rewardsmith.errors import InputError, SetupError
from rewardsmith.search.setup.preflight import estimate
from rewardsmith.studies.arms import lock_study_folder
from rewardsmith.studies.climb import climb, climb_cost

SMALL, LARGE, CORRIDOR = "minigrid/door-key-5x5", "minigrid/door-key-8x8", "minigrid/key-corridor"
ONE = {"task": SMALL, "seed": 0, "held_out.tasks": CORRIDOR}
SPACE = {
    "train.checkpoint": ["last", "peak_reward"],
    "evaluate.fitness": ["task_peak", "task"],
    "train.warm_start": [False, True],
}
PAIRED = {"tasks": [SMALL, LARGE], "held_out": {"tasks": [CORRIDOR], "seeds": list(range(10, 16))}, "space": SPACE}


def planted(s):
    gains = 0.3 * (s.train.checkpoint == "peak_reward") + 0.1 * (s.evaluate.fitness == "task")
    return 0.3 + 0.01 * (s.seed % 3) + gains - 0.2 * s.train.warm_start


def run(values, out="out", **more):
    return climb(out, None, values | more, track=False)


def stored(url="sqlite:///out/optuna.db"):
    [name] = optuna.get_all_study_names(url)
    return optuna.load_study(study_name=name, storage=url).trials


@pytest.mark.slow
def test_it_keeps_gains_prunes_losses_and_confirms_where_it_never_looked(searches, pictures):
    searches.score = planted
    result = run(PAIRED, trials=4)
    by_change = {trial.change: trial for trial in result.trials}
    loser = by_change["train.warm_start=true"]
    assert (loser.outcome, loser.searches) == ("pruned", 3)
    assert loser.value == pytest.approx(result.trials[loser.incumbent].value - 0.2)
    assert result.trials[result.best].value == pytest.approx(0.71)
    assert [trial.value for trial in stored() if trial.state.name == "PRUNED"] == [pytest.approx(loser.value)]

    method = resolve({"method": f"out/{result.preset_file}"})
    assert (method.train.checkpoint, method.evaluate.fitness, method.train.warm_start) == ("peak_reward", "task", False)
    assert (method.generate.context, method.train.steps) == ("source", 50_000)

    assert {(s.task, s.seed) for s in searches.ran[-12:]} == {(CORRIDOR, seed) for seed in range(10, 16)}
    assert all(s.task != CORRIDOR for s in searches.ran[:-12])
    # Each of the two gains was re-tested on five seeds of its own.
    assert len({s.seed for s in searches.ran[:-12]} - {0, 1, 2, *range(10, 16)}) == 2 * 5
    best, kept = result.trials[result.best], stored()[result.best].user_attrs
    assert best.low < best.value < best.high and (best.retest.pairs, best.retest.level) == (10, 0.05)
    assert (kept["outcome"], kept["low"], kept["retest_gain"]) == ("kept", best.low, best.retest.gain)
    assert (result.held_out["verdict"], result.held_out["difference"]) == ("better", pytest.approx(0.4))
    assert f"trial {by_change['train.checkpoint=peak_reward'].number}" in Path("out/path.svg").read_text()
    assert "train.checkpoint=peak_reward" in Path("out/index.html").read_text()


@pytest.mark.slow
def test_a_lead_that_does_not_repeat_on_fresh_seeds_is_not_kept_and_the_next_test_is_stricter(searches):
    searches.score = lambda s: planted(s) if s.seed == 0 else 0.5
    result = run(ONE, space=SPACE, trials=4, try_first={"train.checkpoint": "peak_reward", "evaluate.fitness": "task"})
    assert result.trials[1].change == "train.checkpoint=peak_reward, evaluate.fitness=task"
    leaders = [trial for trial in result.trials if trial.retest]
    assert [trial.retest.level for trial in leaders][:2] == pytest.approx([0.1 / 2, 0.1 / 6])
    assert {(trial.outcome, trial.incumbent, trial.retest.gain) for trial in leaders} == {("unconfirmed", 0, 0)}
    assert result.best == 0 and result.cost.searches == len(searches.ran)


@pytest.mark.slow
def test_a_gain_that_holds_only_in_the_climb_is_not_confirmed(searches):
    searches.score = lambda s: 0.5 if s.task == CORRIDOR else planted(s)
    assert (
        run(PAIRED, space={"train.checkpoint": ["last", "peak_reward"]}).held_out["verdict"]
        == "no detectable difference"
    )


@pytest.mark.slow
def test_only_effective_configurations_are_tried_and_all_within_budget(searches):
    space = SPACE | {"train.probe_share": [1, 0.5], "generate.history": [1, 4], "select.strategy": ["greedy", "tree"]}
    result = run(ONE | {"search.rounds": 1, "search.candidates": 2, "train.steps": 2000}, space=space, trials=30)
    trials = json.loads(Path("out/summary.json").read_text())["trials"]
    assert len(trials) == len({tuple(trial["choices"].items()) for trial in trials}) == 8
    assert set(trials[0]["choices"]) == {"train.checkpoint", "evaluate.fitness", "train.probe_share"}
    assert result.exhausted and any("exhausted" in note for note in result.notes)
    assert max(estimate(s).env_steps for s in searches.ran) == 4000


@pytest.mark.slow
def test_no_trial_is_invalid_or_over_budget_and_short_probes_buy_candidates(searches):
    space = {
        "train.probe_share": [1, 0.5],
        "evaluate.fitness": ["task_peak", "subtasks"],
        "shape": [{"search.rounds": 4, "search.candidates": 2}, {"search.rounds": 9, "search.candidates": 9}],
    }
    run(ONE, space=space)
    shapes = {(s.search.rounds, s.search.candidates, s.train.probe_share) for s in searches.ran}
    assert shapes == {(2, 4, 1), (2, 8, 0.5), (4, 2, 1), (4, 2, 0.5)}
    assert not any(s.judged for s in searches.ran)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["hill_climb", "tpe"])
def test_a_climb_stopped_by_a_fault_resumes_to_the_same_bytes(searches, sampler):
    values = ONE | {"space": SPACE, "sampler": sampler, "seeds": [0, 1], "seed": None, "trials": 5}
    searches.score = planted
    whole = run(values, "whole")
    assert len({tuple(trial.choices.values()) for trial in whole.trials}) == 5
    needed, searches.ran = len(searches.ran), []

    def faulty(s):
        if len(searches.ran) == 11:  # Within a re-test.
            raise SetupError("The disk is full.")
        return planted(s)

    searches.score = faulty
    with pytest.raises(SetupError, match="disk"):
        run(values)
    assert stored()[-1].state.name == "RUNNING"
    searches.score = planted
    run(values)
    assert len(searches.ran) == needed
    for file in ("summary.json", "index.html", "searches.csv", "best.yaml"):
        assert Path("out", file).read_bytes() == Path("whole", file).read_bytes()


def test_a_trial_whose_probes_pass_the_budget_is_flagged(searches):
    searches.probes = lambda s: 9000 * s.train.warm_start
    notes = run(ONE, space={"train.warm_start": [False, True]}).notes
    assert any(note.startswith("1 of 2 trials spent more than the budget") for note in notes)


@pytest.mark.slow
def test_random_draws_never_repeat(searches):
    trials = run(ONE, space=SPACE, sampler="random", trials=9).trials
    assert len(trials) == len({tuple(trial.choices.values()) for trial in trials}) == 8


@pytest.mark.slow
def test_more_trials_continue_and_a_lost_database_is_rebuilt_without_searching(searches):
    searches.score = planted
    first, longer = run(ONE, space=SPACE, trials=2), run(ONE, space=SPACE, trials=4, workers=2)
    assert longer.trials[:2] == first.trials and len(stored()) == 4
    searches.ran.clear()
    Path("out/optuna.db").write_text("damaged")
    with pytest.raises(SetupError, match="Delete it"):
        run(ONE, space=SPACE, trials=4)
    Path("out/optuna.db").unlink()
    assert run(ONE, space=SPACE, trials=4) == longer
    assert not searches.ran


def test_trials_are_decided_again_when_a_file_that_an_option_names_is_edited(searches):
    searches.score = lambda s: float(Path("mine.py").read_text()) if s.search.start_from else 0.5
    values = ONE | {"space": {"search.start_from": [[], ["mine.py"]]}}
    for score in (0.2, 0.4):
        Path("mine.py").write_text(str(score))
        assert run(values).trials[1].value == score


def test_failed_searches_count_as_zero_and_are_shown(searches):
    searches.score = lambda s: None if s.train.warm_start and s.seed else 0.6 + 0.3 * s.train.warm_start
    result = run(ONE, seed=None, seeds=[0, 1, 2], space={"train.warm_start": [False, True]})
    assert (result.trials[1].value, result.trials[1].failed_searches, result.best) == (pytest.approx(0.3), 2, 0)
    assert Path("out/index.html").read_text().count("nothing trained") == result.failed_searches == 2


@pytest.mark.slow
def test_a_task_with_large_scores_does_not_drown_the_others(searches):
    def score(s):
        return 0.2 + 0.6 * s.train.warm_start if s.task != "mujoco/hopper" else 900 - 100 * s.train.warm_start

    searches.score = score
    searches.baselines = lambda s: {"reference": 1000 if s.task == "mujoco/hopper" else 1, "sparse": 0}
    result = run(PAIRED, tasks=[SMALL, "mujoco/hopper"], space={"train.warm_start": [False, True]})
    assert [trial.value for trial in result.trials] == pytest.approx([0.55, 0.8])


def test_a_start_from_a_file_gives_a_preset_that_stands_alone(searches):
    Path("my start.yaml").write_text("extends: rf-agent\nchoices: {generate.history: 3}\n")
    searches.score = planted
    run(ONE, method="my start.yaml", space={"train.checkpoint": ["last", "peak_reward"]})
    Path("my start.yaml").unlink()
    method = resolve({"method": "out/best.yaml"})
    assert (method.select.strategy, method.generate.history, method.train.checkpoint) == ("tree", 3, "peak_reward")


def test_a_database_url_is_used_and_kept_out_of_results_and_errors(searches):
    run(ONE, trials=2, space=SPACE, storage="sqlite:///secret.db")
    assert len(stored("sqlite:///secret.db")) == 2
    assert not any(b"secret" in file.read_bytes() for file in Path("out").rglob("*") if file.is_file())
    with pytest.raises(SetupError, match="storage") as error:
        run(ONE, space=SPACE, storage="nodriver://me:secret@127.0.0.1/db")
    assert "secret" not in str(error.value)


def test_a_space_without_effect_and_a_busy_folder_are_refused_before_any_search(searches):
    with pytest.raises(InputError, match="the grammar asks no model"):
        run(ONE, space={"model.temperature": [0.2, 1.0]})
    with lock_study_folder(Path("out"), "climb"), pytest.raises(InputError, match="Another study"):
        run(ONE, space=SPACE)
    assert not searches.ran


def test_the_cost_covers_trials_a_retest_and_confirmation(searches):
    cost = climb_cost(None, PAIRED | {"trials": 5, "train.steps": 100})
    assert (cost.searches, cost.env_steps) == (5 * 6 + 2 * 10 + 2 * 6, 62 * 800)
    assert not searches.ran


def test_a_start_without_a_score_is_not_taken_for_zero(searches):
    searches.score = lambda s: -100.0 if s.train.warm_start else None
    with pytest.raises(InputError, match="failed on every seed of mujoco/reacher"):
        run({"task": "mujoco/reacher", "seed": 0, "held_out.tasks": CORRIDOR, "space": SPACE})


@pytest.mark.slow
def test_the_preset_leaves_out_a_budget_that_was_only_fitted(searches):
    searches.score = lambda s: 0.3 + 0.5 * (s.train.planner == "race")
    result = run({"task": SMALL, "held_out.tasks": CORRIDOR, "space": {"train.planner": ["single", "race"]}})
    assert searches.ran[-1].search.candidates > 4 and result.held_out["verdict"] == "better"
    assert "train.planner: race" in (preset := Path("out/best.yaml").read_text()) and "search." not in preset


@pytest.mark.slow
def test_the_result_meets_its_rivals_and_is_cut_down_until_it_only_draws_level(searches):
    def score(s):
        return 1 if s.method == "card" else 0.175 if s.train.checkpoint == "last" else 0.1 * s.search.rounds

    searches.score = score
    space = {"train.checkpoint": ["last", "peak_reward"]}
    result = run(PAIRED, space=space, rounds=4, candidates=2, rivals="card", shares=[0.125, 0.25, 0.5])
    shapes = {(s.search.rounds, s.search.candidates) for s in searches.ran if s.method != "card"}
    assert shapes == {(4, 2), (2, 2), (1, 2), (1, 1)}
    assert (result.held_out["difference"], result.held_out["level_at"]) == (pytest.approx(0.225), 0.5)
    rival = result.held_out["rivals"]["card"]
    assert (rival["difference"], rival["verdict"]) == (pytest.approx(-0.6), "worse")
    assert "best trial against card: worse" in result.findings[2] and "50% of its training" in result.findings[3]


@pytest.mark.slow
def test_a_result_that_never_draws_level_says_so(searches):
    searches.score = lambda s: 0.5 if s.train.checkpoint == "last" else 0.8 if s.task != CORRIDOR else 0.2
    space = {"train.checkpoint": ["last", "peak_reward"]}
    result = run(PAIRED | {"held_out.seeds": [100, 101]}, space=space, shares=[0.5])
    assert (result.held_out["difference"], result.held_out["level_at"]) == (pytest.approx(-0.3), None)
    assert "below that of eureka at every budget" in result.findings[2]


def test_a_rival_that_cannot_run_is_refused_before_any_search(searches):
    with pytest.raises(InputError, match="needs a judge"):
        run(ONE, space=SPACE, rivals=["rda"])
    assert not searches.ran


@pytest.mark.slow
@pytest.mark.parametrize("start", ["eureka", "racing", "my start.yaml"])
def test_the_printed_command_resolves_to_the_best_trials_settings(searches, start):
    Path("my start.yaml").write_text("extends: rf-agent\nchoices: {generate.history: 3}\n")
    Path("params.yaml").write_text("method: card\nmodel: {name: dear}\ntrain: {options: {lam: 0.5}, seeds: 2}\n")
    searches.score = lambda s: 0.3 + 0.5 * (s.evaluate.fitness == "task_mean")
    fixed = {"train.steps": 4000, "train.options.gamma": 0.9, "search.guidance.2": "It's: slow # and $hakes"}
    fixed |= {"train.learner": "ppo", "search.constants": "published", "workers": 2}
    result = run(
        ONE | fixed, start=start, seed=7, rounds=3, candidates=4, space={"evaluate.fitness": ["task_peak", "task_mean"]}
    )
    measured = next(s for s in searches.ran if s.evaluate.fitness == "task_mean")

    [command] = re.findall(r"<pre>(rewardsmith run .*?)</pre>", Path("out/index.html").read_text())
    words = shlex.split(html.unescape(command))
    Path("out/best.yaml").rename("best.yaml")
    printed = resolve(project_values(parse_assignments(words[5::2])))
    assert result.best and set(words[4::2]) == {"-S"}
    assert printed.decisive() == measured.decisive() | {"method": "./best.yaml"}


@pytest.mark.slow
def test_the_first_sentence_is_the_held_out_result_of_what_the_preset_holds(searches):
    searches.score = lambda s: {"greedy": 0.1, "independent": 0.5, "islands": 0.9}[s.select.strategy]
    result = run(PAIRED, space={"select.strategy": ["greedy", "independent", "islands"]})
    assert [trial.outcome for trial in result.trials] == ["start", "kept", "kept"]
    assert result.findings[0] == "The climb improved on eureka, and the gain held in new searches."
    assert result.findings[1].startswith(
        "The best trial sets select.strategy=islands. Held out, against eureka: better"
    )
    assert "independent" not in " ".join(result.findings) + Path("out/best.yaml").read_text()


def test_a_climb_that_keeps_nothing_opens_with_its_trials_and_the_test_that_a_higher_mean_failed(searches):
    searches.score = lambda s: 0.5 + 0.3 * (s.train.warm_start and s.seed == 0)
    space = {"train.warm_start": [False, True]}
    result = run({"task": SMALL, "seeds": [0, 1, 2], "held_out.tasks": [], "space": space})
    assert result.findings == ("No change clearly beat the starting method, eureka, which scored 0.50.",)
    page = Path("out/index.html").read_text()
    assert page.index("p = 0.21, where a re-test needs less than 0.15") < page.index("<h2>The held-out test")
    assert "-S method=eureka" in page and "best.yaml" not in page


def test_a_choice_that_cannot_run_is_left_out_with_the_cause(searches):
    with pytest.raises(InputError, match=r"nothing to climb over.*`ppo` has no such option"):
        climb_cost(None, ONE | {"space": {"train.options.tau": [0.1, 0.5]}})
