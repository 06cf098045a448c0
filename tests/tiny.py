"""Searches small enough for tests, on a real simulator, and a scripted model to drive them."""

import zlib
from pathlib import Path

from model_server import text_of

from rewardsmith import api
from rewardsmith.store.workspace import Workspace

TASK = "minigrid/door-key-5x5"
TINY = {
    "task": TASK,
    "method": "eureka",
    "workers": 1,
    "search.rounds": 2,
    "search.candidates": 2,
    "train.steps": 512,
    "evaluate.episodes": 2,
    "report.confirm_seeds": 1,
    "report.episodes": 2,
    "report.baselines": False,
    "report.video": False,
    "report.audit": False,
}
JUDGE = {"judge.name": "scripted", "judge.frames": 2, "judge.frame_px": 32, "judge.rollouts": 1}
BROKEN = "```python\ndef reward(state, action, next_state):\n    return {'x': next_state.no_such_field}\n```"


def search(out="out", *more, **named):
    """Runs a tiny search. Settings come as mappings, or as keywords with `__` for the dot."""
    settings = dict(TINY)
    for each in (*more, {key.replace("__", "."): value for key, value in named.items()}):
        settings |= each
    return api.run(out, settings, report=False, track=False)


def files(out="out"):
    return Workspace.of_run(Path(out))


def served(server):
    return {"model.name": "scripted", "model.base_url": server.url, "model.send_seed": True}


def judged(server):
    return JUDGE | {"judge.base_url": server.url}


def reward(mark, observation=False):
    code = f"""import numpy as np

def reward(state, action, next_state):
    gap = np.linalg.norm(next_state.agent_pos - next_state.key_pos, axis=1)
    return {{"key": 2.0 * (next_state.has_key - state.has_key), "near_{mark}": -0.{mark} * gap}}
"""
    seen = "\ndef observation(state):\n    return np.hstack([state.key_pos - state.agent_pos, state.facing])\n"
    return code + seen * observation


def scripted(body):
    """Answers every kind of prompt, as a function of the request alone."""
    text = text_of(body)
    mark = zlib.crc32(repr(body).encode()) % 9000 + 1000
    if "Break the goal into" in text:
        return "1. Pick up the key.\n2. Open the door."
    if "Grade the episode" in text:
        return f"1: {mark % 3 / 2} reason-{mark}\n2: 0 the door stays shut"
    if "You may reword" in text:
        return "Replace 2: Walk through the door."
    if "Which episode does better" in text:
        return f"reason-{mark}\nBetter: {'AB'[mark % 2]}"
    if "Write to the designer" in text:
        return f"review-{mark}: it turns on the spot."
    if "sum these results up" in text:
        return f"summary-{mark}"
    # The code depends on the seed alone, so that searches with other prompts still share their trainings.
    code = reward(body.get("seed", mark) % 9000 + 1000, "observation(state)" in text)
    return f"Idea: idea-{mark}.\n\n```python\n{code}```\nRating: 0.{mark}"


def prompts(out, round):
    """The messages behind each of a round's candidates."""
    return [[m.text for m in c.calls[0].request.messages] for c in files(out).proposals(round).candidates if c.calls]
