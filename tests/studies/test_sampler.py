from statistics import median

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.trial import TrialState

from rewardsmith.studies.sampler import HillClimbSampler

optuna.logging.set_verbosity(optuna.logging.ERROR)
NAMES = "abcd"
ZEROS = dict.fromkeys(NAMES, 0)


def picks(trial, names=NAMES):
    return [trial.suggest_categorical(name, [0, 1, 2]) for name in names]


def climbed(objective, trials, direction="maximize", n_jobs=1, **options):
    study = optuna.create_study(direction=direction, sampler=HillClimbSampler(**options))
    study.optimize(objective, n_trials=trials, n_jobs=n_jobs, catch=ZeroDivisionError)
    return study


def tried(study):
    return [tuple(sorted(trial.params.items())) for trial in study.trials]


@pytest.mark.parametrize(("direction", "end"), [("maximize", 2), ("minimize", 0)])
def test_each_trial_is_one_change_from_the_best_so_far(direction, end):
    study = climbed(lambda trial: sum(picks(trial)), 9, direction, start=dict.fromkeys(NAMES, 1))
    best = max if direction == "maximize" else min
    for trial in study.trials[1:]:
        incumbent = best(study.trials[: trial.number], key=lambda earlier: earlier.value)
        assert sum(trial.params[name] != incumbent.params[name] for name in NAMES) == 1
    assert study.best_params == dict.fromkeys(NAMES, end)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.integers(0, 4), min_size=27, max_size=27), st.integers(0, 99))
def test_any_landscape_is_covered_once_and_then_it_stops(heights, seed):
    def objective(trial):
        a, b, c = picks(trial, "abc")
        return 1 / heights[9 * a + 3 * b + c]  # A zero fails the trial.

    study = climbed(objective, 100, seed=seed)
    assert len(tried(study)) == len(set(tried(study))) == 27


def test_a_group_crosses_a_valley_that_single_changes_cannot():
    def objective(trial):
        a, b, c, d = picks(trial)
        return 10 * (a == b == 2) - (a != 0) - (b != 0) - c - d

    assert climbed(objective, 13, start=ZEROS, groups=[("a", "b")]).best_value == 8
    assert climbed(objective, 13, start=ZEROS).best_value == 0


def test_invalid_and_ineffective_configurations_are_skipped():
    def identity(params):
        return None if params["a"] == 2 else (params["a"], params["b"] if params["a"] else None)

    study = climbed(lambda trial: sum(picks(trial, "ab")), 20, start=ZEROS, identity=identity)
    assert sorted(tuple(trial.params.values()) for trial in study.trials) == [(0, 0), (1, 0), (1, 1), (1, 2)]


def test_it_steps_over_an_invalid_configuration():
    def identity(params):
        return params["a"] if params["a"] == params["b"] else None

    assert climbed(lambda trial: sum(picks(trial, "ab")), 20, start=ZEROS, identity=identity).best_value == 4


def test_conditional_parameters_make_no_repeats():
    def objective(trial):
        if trial.suggest_categorical("kind", ["plain", "deep"]) == "plain":
            return 0
        return trial.suggest_int("depth", 1, 3)

    study = climbed(objective, 20, start={"kind": "plain"})
    assert len(tried(study)) == len(set(tried(study))) == 4


def test_numeric_ranges_are_climbed_on_a_grid():
    def objective(trial):
        rate, share = (
            trial.suggest_float("rate", 1e-4, 1, log=True),
            trial.suggest_float("share", 0, 1, step=0.1),
        )
        return abs(rate - 0.01) + abs(share - 0.3) + abs(trial.suggest_int("size", 0, 1000, step=50) - 700)

    study = climbed(objective, 35, "minimize")
    assert study.best_params == pytest.approx({"rate": 0.01, "share": 0.3, "size": 700})


def test_one_lucky_pair_is_not_kept_but_a_steady_gain_is():
    scores = {0: [0, 0, 0, 0], 1: [1, 0, 0, 0], 2: [0.1, 0.2, 0.1, 0.1]}

    def objective(trial):
        own = scores[picks(trial, "a")[0]]
        for pair, score in enumerate(own):
            trial.report(score, pair)
        return sum(own)

    study = climbed(objective, 3, start=ZEROS, paired=True)
    assert study.best_params == {"a": 1}
    assert [trial.params["a"] for trial in study.sampler.kept(study.trials, study.direction)] == [0, 2]


def test_a_stored_study_resumes_with_a_new_sampler():
    storage = optuna.storages.InMemoryStorage()
    for _ in range(4):
        sampler = HillClimbSampler(seed=3)
        study = optuna.create_study(
            storage=storage, study_name="s", direction="maximize", sampler=sampler, load_if_exists=True
        )
        study.optimize(lambda trial: sum(picks(trial)), n_trials=3)
    assert tried(study) == tried(climbed(lambda trial: sum(picks(trial)), 12, seed=3))


def test_trials_in_flight_differ_and_asking_past_the_end_prunes():
    study = optuna.create_study(sampler=HillClimbSampler())
    first = study.ask()
    study.tell(first, sum(picks(first, "ab")))
    flying = [study.ask() for _ in range(8)]
    for name in "ab":
        for trial in flying:
            picks(trial, name)
    assert len(set(tried(study))) == 9
    study.optimize(lambda trial: sum(picks(trial, "ab")), n_trials=1)
    assert study.trials[-1].state == TrialState.PRUNED


def test_it_finds_a_planted_optimum_sooner_than_random():
    def needed(sampler):
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(lambda trial: sum(picks(trial)), n_trials=40)
        return next((trial.number for trial in study.trials if trial.value == 8), 40)

    climbing = median(needed(HillClimbSampler(seed=seed)) for seed in range(7))
    assert 2 * climbing < median(needed(optuna.samplers.RandomSampler(seed)) for seed in range(7))


def test_a_range_that_depends_on_another_parameter_is_kept_to():
    def objective(trial):
        x = trial.suggest_int("x", 1, 5)
        return trial.suggest_int("y", 0, x) - x / 2

    study = climbed(objective, 100, start={"x": 5, "y": 4})
    assert all(trial.params["y"] <= trial.params["x"] for trial in study.trials)
    assert study.best_params == {"x": 5, "y": 5} and len(study.trials) <= 30


def test_a_name_that_a_parallel_trial_has_just_shown_stays_out_of_the_given_space():
    study = climbed(lambda trial: sum(picks(trial)), 1, start=ZEROS)
    known_so_far = {"a": study.trials[0].distributions["a"]}
    study.ask()
    assert study.sampler.sample_relative(study, study.trials[1], known_so_far).keys() == {"a"}
