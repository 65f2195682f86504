"""Adds 1 to the file `count` in a folder 200 times, each under a lock."""

import fcntl
import sys
from pathlib import Path

count = Path(sys.argv[1], "count")
with open(count.with_name("lock"), "a") as lock:
    for _ in range(200):
        fcntl.flock(lock, fcntl.LOCK_EX)
        count.write_text(f"{int(count.read_text()) + 1}\n")
        fcntl.flock(lock, fcntl.LOCK_UN)
