from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith import api, plugins
from rewardsmith.config.files import read_yaml
from rewardsmith.config.methods import preset_names
from rewardsmith.config.resolve import combine, resolve
from rewardsmith.config.rules import idle_choices
from rewardsmith.config.values import defaults, parse_assignments
from rewardsmith.errors import InputError

ROOT = Path(__file__).parents[2]


def from_file(folder, text, encoding="utf-8"):
    path = folder / "pärams file.yaml"
    path.write_bytes(text.encode(encoding))
    return resolve(read_yaml(path), "params.yaml")


def test_the_user_beats_the_preset_which_beats_the_defaults():
    assert resolve().search.candidates == 6
    assert resolve({"method": "card"}).search.candidates == 1
    assert resolve({"method": "card", "search": {"candidates": 4}}).search.candidates == 4
    assert resolve({"method": "card", "search": {"candidates": None}}).search.candidates == 1


def test_the_published_budget_is_an_option_that_the_user_can_still_change():
    search = resolve({"method": "eureka", "search.budget": "published", "search.rounds": 2}).search
    assert (search.candidates, search.rounds) == (16, 2)


def test_params_yaml_changes_no_methods_choices():
    params = read_yaml(ROOT / "params.yaml")
    assert resolve(params) == resolve()
    for method in preset_names():
        assert combine({**params, "method": method}) == combine({"method": method})


@pytest.mark.parametrize("number", ["100000", "1e5", "100_000", "1.0e+5", '"100000"', "100000.0"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_as_people_type_them(tmp_path, number, encoding):
    typed = from_file(
        tmp_path, f"Method: Best_Of_N \r\nTrain:\r\n  Steps: {number}\r\n  profile: Standard\r\n", encoding
    )
    assert typed == resolve({"method": "best-of-n", "train.steps": 100_000, "train.profile": "standard"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nsearch:\n  round: 2\n", r"line 3: there is no setting 'search.round'. Did you mean 'search.rounds'"),
        ("rounds: 2\n", "Did you mean 'search.rounds'"),
        ("seed: 1\nseed: 2\n", "line 2: found duplicate key"),
        ("train.steps: 1\ntrain:\n  steps: 2\n", "already set"),
        ("method: eurika\n", "Did you mean 'eureka'"),
        ("select:\n  strategy: iland\n", "line 2: .*Did you mean 'islands'"),
        ("train:\n  steps: 2.5\n", "line 2: train.steps cannot be 2.5"),
        ("train:\n  steps: true\n", "a number is needed"),
        ("train:\n  profile: fast\n", "'quick' or 'standard'"),
        ("search:\n  rounds: 1000000\n", "less than or equal to 1000"),
        ("search: 3\n", "a group of settings"),
        ("search:\n  guidance: be quick\n", "from which round"),
        ("- a\n", "key: value"),
        ("search:\n\trounds: 2\n", "line 2"),
    ],
)
def test_mistakes_are_named_with_their_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, text)


def test_a_key_in_the_address_is_refused_and_not_repeated():
    with pytest.raises(InputError, match="OPENAI_API_KEY") as error:
        resolve({"model.name": "m", "model.base_url": "http://me:hunter2@127.0.0.1/v1"})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *(({"method": method}, "Set judge.name") for method in ("era-u", "era-s", "rda", "gran-turismo")),
        ({"method": "eureka", "evaluate.fitness": "none"}, "no candidate is best"),
        ({"method": "card", "select.strategy": "tree"}, "has to compare"),
        ({"method": "limen", "train.warm_start": True}, "cannot reuse a policy"),
        ({"method": "limen", "generate.reward_api": True}, "no call that defines an observation"),
        ({"method": "mira", "train.learner": "sac"}, "would go on learning"),
        ({"method": "l2r", "report.randomisations": 1}, "changed physics"),
        ({"verify.screen": "alignment"}, "stored preferences"),
        ({"method": "text2reward-human"}, "Set model.name"),
        ({"model.base_url": "http://127.0.0.1:1/v1"}, "model.name is not"),
    ],
)
def test_impossible_combinations_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        resolve(values)


def test_a_choice_without_effect_is_pointed_out():
    assert any(
        "No effect" in note and "generate.history" in note for note in idle_choices(resolve({"generate.history": 4}))
    )
    assert idle_choices(resolve({"generate.history": 4, "model.name": "m"})) == []


@pytest.mark.parametrize("method", preset_names())
def test_nothing_is_said_of_what_a_preset_itself_set(method):
    assert idle_choices(combine({"method": method, "search.rounds": 1, "search.constants": "published"})) == []


def test_an_option_of_a_hook_that_is_off_has_no_effect():
    assert idle_choices(resolve({"method": "card", "verify.threshold": 0.5, "verify.keep_share": 0.3})) == [
        "No effect, because it belongs to `verify.screen=alignment`: verify.keep_share."
    ]


def test_each_hook_loads_and_is_turned_on_by_its_own_setting():
    assert resolve().hooks == []
    for name in plugins.names("hooks"):
        key, _, value = name.partition("=")
        assert combine({key: value or ("labels" if key == "feedback.diagnosis" else 1)}).hooks == [name]
        assert plugins.load("hooks", name).__name__.startswith("rewardsmith.methods.")


def test_guidance_keeps_its_punctuation():
    values = parse_assignments(["search.guidance.2=Note: keep it shut, #1 rule"])
    assert resolve(values).search.guidance == {2: "Note: keep it shut, #1 rule"}


def test_era_s_differs_from_era_u_in_one_choice():
    assert api.method_diff("era-u", "era-s") == {"evaluate.fitness": ("subtasks", "task")}


def test_a_preset_file_extends_another(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: card\nchoices:\n  generate.history: 4\n")
    mine = resolve({"method": str(tmp_path / "mine.yaml")})
    assert (mine.generate.history, mine.verify.screen) == (4, "success_order")
    (tmp_path / "mine.yaml").write_text("format: 2\n")
    with pytest.raises(InputError, match="Upgrade"):
        resolve({"method": str(tmp_path / "mine.yaml")})


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 12), st.integers(1, 20))
def test_schedules_keep_the_total(rounds, candidates):
    def sizes(schedule):
        s = combine({"search": {"rounds": rounds, "candidates": candidates, "schedule": schedule}})
        return [s.candidates_in(round) for round in range(1, rounds + 1)]

    taper = sizes("taper")
    assert sum(taper) == rounds * candidates
    assert min(taper) >= 1
    assert taper == sorted(taper, reverse=True) == sizes("ramp")[::-1]


def test_a_taper_by_hand():
    s = combine({"search.schedule": "taper"})
    assert [s.candidates_in(round) for round in (1, 2, 3)] == [9, 6, 3]


@pytest.mark.slow
@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from([*defaults(), "search.guidance.2", "search.guidance.x", "search.guidance.2.3"]),
    st.text("abc01.-e_:[]{}, '\"~!&*", max_size=8),
)
def test_any_value_is_taken_or_refused_in_words(key, text):
    try:
        assert resolve(parse_assignments([f"{key}={text}"])).flat().keys() == defaults().keys()
    except InputError as error:
        assert len(str(error)) > 20


SPELLINGS = {
    "method": ("best-of-n", ["best-of-n", "Best_Of_N", "'best-of-n'"]),
    "train.steps": (1_000_000, ["1000000", "1e6", "1_000_000", "1E+6", '"1000000"']),
    "model.temperature": (0.0003, ["3e-4", "0.0003", "3.0E-4", ".0003", "'3e-4'"]),
    "train.profile": ("standard", ["standard", "STANDARD", '" Standard"']),
    "report.video": (False, ["false", "False", "no", "OFF"]),
    "select.strategy": ("map_elites", ["map_elites", "MAP-Elites"]),
}


@pytest.mark.slow
@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.data())
def test_no_spelling_or_layout_changes_the_settings(tmp_path_factory, data):
    def pick(options):
        return data.draw(st.sampled_from(options))

    keys = data.draw(st.lists(st.sampled_from(list(SPELLINGS)), unique=True))
    lines, words, nested = [], [], set()
    for key in keys:
        typed, value = pick([str.lower, str.upper, str.title])(key), pick(SPELLINGS[key][1])
        words.append(f"{typed}={value.strip(chr(39))}")
        section, _, name = typed.rpartition(".")
        if section and section.lower() not in nested and pick([True, False]):
            nested.add(section.lower())
            lines.append(f"{section}:")
            typed = " " * pick([2, 4]) + name
        lines.append(f"{typed}: {value}{pick(['', '  ', ' # é'])}")
    text = pick(["\n", "\r\n", "\n\n"]).join(lines)
    clean = resolve({key: SPELLINGS[key][0] for key in keys})
    assert from_file(tmp_path_factory.getbasetemp(), text, pick(["utf-8", "utf-8-sig"])) == clean
    assert resolve(parse_assignments(words)) == clean


PIECES = "seed: |search:|\n|\n  |rounds: |guidance: |1|2024-13-45|!!int |!!bool x|&a |*a|<<: |[|]|{|}|? |- |0x_|\0|~"


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES.split("|")), max_size=8))
def test_any_file_is_taken_or_refused_in_words(tmp_path_factory, pieces):
    try:
        assert from_file(tmp_path_factory.getbasetemp(), "".join(pieces)).flat().keys() == defaults().keys()
    except InputError as error:
        assert ".yaml" in str(error)


def test_a_name_that_looks_like_a_number_keeps_its_digits():
    assert resolve(parse_assignments(["model.name=3.10"])).model.name == "3.10"


def test_a_preset_key_in_two_letter_cases_is_a_duplicate(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: card\nExtends: eureka\n")
    with pytest.raises(InputError, match="line 2: Extends is already set"):
        resolve({"method": str(tmp_path / "mine.yaml")})
