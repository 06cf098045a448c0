"""A command's time, how busy it keeps the cores, and its memory.

python benchmarks/command_cost.py make run      (in a fresh clone, on an otherwise idle machine)
"""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

if not sys.argv[1:]:
    sys.exit(__doc__)

began, together, largest = time.perf_counter(), 0, 0
psutil.cpu_times_percent()
process = psutil.Popen(sys.argv[1:])
while process.poll() is None:
    with suppress(psutil.Error):
        sizes = [each.memory_info().rss / 2**30 for each in (process, *process.children(recursive=True))]
        together, largest = max(together, sum(sizes)), max(largest, *sizes)
    with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
        process.wait(2)
shares = psutil.cpu_times_percent()
print(f"{time.perf_counter() - began:.0f} s, cores {100 - shares.idle - shares.iowait:.0f}% busy")
print(f"{together:.1f} GB together, {largest:.2f} GB in the largest process")
sys.exit(process.returncode)
