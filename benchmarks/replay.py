"""A `model.command` that gives stored replies to a search on seed 0: FOLDER/r2c1.md for round 2's first candidate.

python benchmarks/replay.py FOLDER

It goes by the request's seed and not by the prompt, whose figures differ from one processor to another.
"""

import os
import sys
from pathlib import Path

from rewardsmith.records.base import derive_seed

if __name__ == "__main__":
    for file in Path(sys.argv[1]).glob("r*c*.md"):
        round, slot = map(int, file.stem[1:].split("c"))
        if str(derive_seed(0, "propose", round, slot)) == os.environ["REWARDSMITH_SEED"]:
            sys.stdout.buffer.write(file.read_bytes())
            break
    else:
        sys.exit(f"{sys.argv[1]} has no reply for this candidate. The stored search ended sooner.")
