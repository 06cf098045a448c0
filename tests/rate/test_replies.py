from hypothesis import example, given, settings
from hypothesis import strategies as st

from rewardsmith.evaluate.judge import read_preference
from rewardsmith.methods.rda.answers import read_scores
from rewardsmith.rate.queue import Item, queue, reply
from rewardsmith.records.ratings import Clip, Rating

A, B = Clip(episodes="a"), Clip(episodes="b")
WORDS = st.lists(st.sampled_from(["Better: A", "tie", "1: 0", "\n", " ", ":", "B wins", "0.5", "/2", "or"])).map(
    "".join
)


def item(*clips):
    return Item(clips, tuple(clip.episodes for clip in clips))


def pair(clips, preference, comment=""):
    shown = item(*clips).episodes
    return Rating(rater="r", clips=clips, shown=shown, preference=preference, confidence=2, comment=comment)


def test_two_policies_that_played_the_same_episode_tie_unasked():
    assert queue("ada", [item(A, A)]) == []
    assert read_preference(reply("compare", item(A, A), []))[0] == 0.5


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(WORDS, st.integers(1, 5))
@example("The winner is:", 1)
def test_no_comment_changes_what_the_judge_reads(comment, completion):
    assert read_preference(reply("compare", item(A, B), [pair((B, A), "left", comment)]))[0] == 0
    rating = Rating(rater="r", clips=(A,), completion=completion, naturalness=2, confidence=1, comment=comment)
    assert read_scores(reply("score", item(A), [rating]), ["Open it."])[0][0] == (completion - 1) / 4


def test_a_pair_goes_to_the_majority_and_a_comment_says_which_side_was_which():
    votes = [pair((A, B), "left"), pair((B, A), "left", "Left is calmer.")]
    assert reply("compare", item(A, B), votes) == "With A on the right: Left is calmer.\nBetter: tie"
    assert reply("compare", item(A, B), [*votes, pair((B, A), "right")]).endswith("Better: A")


def test_a_review_holds_the_mean_ratings_and_every_comment():
    ratings = [
        Rating(rater="r", clips=(A,), completion=done, naturalness=2, confidence=1, comment=comment)
        for done, comment in ((2, "It stalls."), (3, "Push\nharder."))
    ]
    words = "Completion was rated 2.5 and naturalness 2, each from 1 to 5. It stalls. Push harder."
    assert reply("review", item(A), ratings) == words
