import threading
from pathlib import Path

import pytest

from rewardsmith.errors import InputError, SetupError
from rewardsmith.search.execution.resources import HALT
from rewardsmith.studies.climb import climb
from rewardsmith.studies.compare import compare

SMALL = {"task": "minigrid/door-key-5x5", "method": "eureka"}


@pytest.mark.slow
def test_seeds_run_together_and_the_methods_of_one_seed_take_turns(searches):
    together, begun = threading.Barrier(3, timeout=60), []

    def score(s):
        begun.append(s.method)
        together.wait()
        return s.seed / 10

    searches.score = score
    result = compare("out", None, SMALL | {"parallel": 8, "seeds": [0, 1, 2]}, track=False)
    assert begun == 3 * ["best-of-n"] + 3 * ["eureka"]
    assert result.means[0]["mean"] == pytest.approx(0.1)


@pytest.mark.slow
def test_a_climb_on_a_cluster_prunes_at_the_same_place_and_keeps_the_address_to_itself(searches):
    searches.score = lambda s: 0.8 + s.seed / 100 - 0.5 * s.train.warm_start
    values = SMALL | {"seeds": [0, 1, 2, 3, 4], "held_out.tasks": [], "space": {"train.warm_start": [False, True]}}
    alone = climb("alone", None, values, track=False)
    searches.ran.clear()
    assert climb("many", None, values | {"cluster": "127.0.0.1:6399"}, track=False) == alone
    assert alone.trials[1].searches == 3 and sum(s.train.warm_start for s in searches.ran) == 5


def test_a_fault_in_one_search_halts_the_others_and_is_the_one_reported(searches):
    def score(s):
        if s.seed == 2:
            raise SetupError("The disk is full.")
        assert HALT.wait(60)
        raise KeyboardInterrupt

    searches.score = score
    with pytest.raises(SetupError, match="disk"):
        compare("out", None, SMALL | {"parallel": 3}, track=False)
    assert not HALT.is_set()


def test_a_search_is_resumed_once_after_the_interpreter_trips(searches):
    def trips(times):
        faults = [SystemError("AST constructor recursion depth mismatch")] * times

        def score(s):
            if faults:
                raise faults.pop()
            return 0.7

        return score

    searches.score = trips(1)
    result = compare("once", None, SMALL, track=False)
    assert not result.failed_searches and result.means[0]["mean"] == pytest.approx(0.7)
    searches.score = trips(2)
    with pytest.raises(SystemError):
        compare("twice", None, SMALL, track=False)


@pytest.mark.parametrize("name", ["summary.json", "index.html", "means.csv"])
def test_a_folder_with_other_files_is_left_alone(searches, name):
    Path(name).write_text("mine")
    with pytest.raises(InputError, match=name):
        compare(".", None, SMALL, track=False)
    assert Path(name).read_text() == "mine" and not searches.ran


@pytest.mark.slow
def test_one_kind_of_study_does_not_replace_another(searches):
    compare("out", None, SMALL | {"seed": 0, "method": "best-of-n", "report.baselines": False}, track=False)
    with pytest.raises(InputError, match="not from a `climb`"):
        climb("out", None, SMALL, track=False)
