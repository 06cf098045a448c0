import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith.evaluate.judge import answer_of, read_preference
from rewardsmith.methods.rda.answers import read_revision, read_scores, read_subtasks
from rewardsmith.records.calls import ModelCall, Request

SUBTASKS = ("Reach the handle.", "Slide it 20 cm.")


@pytest.mark.parametrize(
    ("reply", "finish_reason", "answer"),
    [
        ("<think>Better: A</think>\nBetter: B", "stop", "Better: B"),
        ("Better: A, I muse</think>Better: B", "stop", "Better: B"),
        ("<think>Better: A. But", "length", ""),
        ("1: 1 - fine\n2: 0", "length", "1: 1 - fine\n2:"),
        ("A policy forbids this.", "refusal", ""),
    ],
)
def test_thinking_refusals_and_half_words_are_not_answers(reply, finish_reason, answer):
    request = Request(purpose="judge", messages=(), seed=0)
    assert answer_of(ModelCall(request=request, model="m", reply=reply, finish_reason=finish_reason)) == answer


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("2: 0.5 - half way", (0.5, "half way")),
        ("2) 1", (1, "")),
        ("2:0", (0, "")),
        ("2. 0,5 half way", (0.5, "half way")),
        ("2 0.5 half way", (0.5, "half way")),
        ("2: 1.", (1, "")),
        ("- **Subtask 2:** .25 \N{EM DASH} barely", (0.25, "barely")),
        ("2: 8/10, close", (0.8, "close")),
        ("2: 75%", (0.75, "")),
        ("2: <0.5> - 3 frames show it", (0.5, "3 frames show it")),
        ("2. Slide it 20 cm: 0.5 - half way", (0.5, "half way")),
        ("2. It stops half way. Score: 0.5", (0.5, "It stops half way")),
        ("| 2 | 0.5 | half way |", (0.5, "half way")),
        ("Let me see.\n2: 0\nNo, wait.\n```text\n2: 1 - done\n```\nI hope that helps.", (1, "done")),
        ("2: <score> - <reason>", None),
        ("2. Slide it 20 cm.", None),
        ("2: 7 - good", None),
        ("2: -1", None),
        ("2: 0 or 1", None),
        ("2: 1 out of 5", None),
        ("2: 1e-3", None),
        ("2: nan", None),
        ("2.0", None),
        ("3: 1", None),
        ("It is 0.5 m away.", None),
    ],
)
def test_scores(line, found):
    assert read_scores(line, SUBTASKS) == ({1: found} if found else {})


@pytest.mark.parametrize("answer", ["0.5 nearly", "1: 0.5 - nearly", "Score: 0.5\nnearly"])
def test_a_lone_subtask_needs_no_number(answer):
    assert read_scores(answer, ["Win."]) == {0: (0.5, "nearly")}


@pytest.mark.parametrize(
    ("answer", "share"),
    [
        ("a", 1),
        ("B, because it opens", 0),
        ("tie", 0.5),
        ("A stalls and B opens it.\n\n**Better:** Episode B.", 0),
        ("**Better:**\nB", 0),
        ("Better: A\nOn reflection:\n```\nBetter: <B>\n```", 0),
        ('{"winner": "A"}', 1),
        ("The verdict is a tie.", 0.5),
        ("Both move, but overall, episode B does better.", 0),
        ("Better: <A, B or tie>", None),
        ("Better: A or B", None),
        ("Answer: a robot arm on a table", None),
        ("A robot arm on a table.", None),
        ("A - stalls\nB - opens it", None),
        ("A is better at reaching. B is better at sliding.", None),
        ("", None),
    ],
)
def test_preferences(answer, share):
    found = read_preference(answer)
    assert (found and found[0]) == share


def test_a_preference_keeps_its_reason():
    assert read_preference("A stalls.\nB opens it.\nBetter: B") == (0, "A stalls. B opens it.")


def test_subtask_lists():
    draft = "Draft:\n1. Old.\nFinal:\n```\n1. **Reach.**\n   - closely\n2) Slide.\n3. Slide.\n```\nDone!"
    assert read_subtasks(draft) == ("Reach.", "Slide.")
    assert read_subtasks("- Reach.\n- Slide.") == ("Reach.", "Slide.")
    assert read_subtasks("I see a robot.") is None
    long = read_subtasks("\n".join(f"{n}. Part {n}" for n in range(1, 15)))
    assert (len(long), long[-1]) == (10, "Part 14")


@pytest.mark.parametrize(
    ("answer", "revised"),
    [
        ("All are clear.\n**Keep**", SUBTASKS),
        ("Replace 2: Slide it fully.", (SUBTASKS[0], "Slide it fully.")),
        ("Replace 2: Slide.\nreplace subtask 1 with: Touch.", ("Touch.", SUBTASKS[1])),
        ("Replace 3: Dance.", None),
        ("Replace <number>: <the new subtask>", None),
    ],
)
def test_revisions(answer, revised):
    assert read_revision(answer, SUBTASKS) == revised


_PIECES = [*"0125.,:/%-)<>*| \nAB\u0663", "score", "Better", "Replace ", "tie", "```", "Reach the handle"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(_PIECES), max_size=20).map("".join))
def test_any_text_reads_as_something_valid_or_as_nothing(text):
    for subtasks in (SUBTASKS, SUBTASKS[:1]):
        for index, (score, _) in read_scores(text, subtasks).items():
            assert 0 <= index < len(subtasks) and 0 <= score <= 1
    assert (read_preference(text) or [0])[0] in (0, 0.5, 1)
    assert all(read_subtasks(text) or ())
    revised = read_revision(text, SUBTASKS) or SUBTASKS
    assert sum(new != old for new, old in zip(revised, SUBTASKS, strict=True)) <= 1
