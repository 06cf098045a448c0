"""Writes the fixture of a new stored format, beside those of the earlier ones.

PYTHONPATH=tests python tests/reliability/make_fixture.py
"""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from model_server import ModelServer
from tiny import BROKEN, reward, search, served

from rewardsmith.records.base import FORMAT

target = Path(__file__).resolve().with_name(f"format_{FORMAT}")
replies = iter([BROKEN, *(f"```python\n{reward(mark)}```" for mark in (1, 2, 3))])
with tempfile.TemporaryDirectory() as folder, chdir(folder), ModelServer(lambda body: next(replies)) as server:
    search("out", served(server), search__rounds=3, caps__model_calls=4, requests__parallel=1, evaluate__episodes=1)
    shutil.copytree("out", target, ignore=shutil.ignore_patterns(".*"))
