"""Text2Reward's few-shot examples: rewards for other tasks with similar goals."""

import tomllib
from dataclasses import dataclass
from importlib.resources import files

from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.loading.catalog import load_task


@dataclass(frozen=True)
class Example:
    """A built-in task's name and goal, and a reward for it."""

    task: str
    goal: str
    code: str


def library() -> list[Example]:
    """Every example in `examples.toml`."""
    rewards = tomllib.loads(files("rewardsmith.methods.text2reward").joinpath("examples.toml").read_text("utf-8"))
    return [Example(task, load_task(task).goal, code) for task, code in rewards.items()]


def similar_examples(task: TaskInfo, count: int) -> list[Example]:
    """Up to `count` examples, nearest first by TF-IDF of the goals. Never the task's own."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    # A task file that copies a built-in task has another name, but the same goal.
    others = [example for example in library() if example.task != task.ref.name and example.goal != task.goal]
    words = TfidfVectorizer(stop_words="english").fit_transform([task.goal, *(e.goal for e in others)])
    similarity = (words[1:] @ words[0].T).toarray().ravel()
    return [others[index] for index in (-similarity).argsort(kind="stable")[:count]]
