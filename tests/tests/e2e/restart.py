"""Holds files in every way across a restart. Its working directory is on a mount."""

import fcntl
import mmap
import os
import subprocess
import sys

os.makedirs("deep/er")
os.chdir("deep/er")
with open("gone", "w+b", 0) as gone, open("mapped", "w+b", 0) as mapped:
    gone.write(b"unlinked")
    os.unlink("gone")
    mapped.write(b"." * 8192)
    view = mmap.mmap(mapped.fileno(), 8192)
    view[:3] = b"old"
    fcntl.flock(mapped, fcntl.LOCK_EX)
    number = os.stat("mapped").st_ino
    for _ in range(2):
        subprocess.run(["ramet", "restart"], check=True)
        subprocess.run(["ramet", "gc", "app"], check=True)
    os.posix_fadvise(gone.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    gone.write(b" still")
    assert os.pread(gone.fileno(), 99, 0) == b"unlinked still"
    view[4096:4099] = b"new"
    view.flush()
    stored = subprocess.check_output(["ramet", "cat", f"{sys.argv[1]}/deep/er/mapped"])
    assert stored[:3] + stored[4096:4099] == b"oldnew"
    assert subprocess.run(["flock", "-n", sys.argv[2], "true"], check=False).returncode == 1
    assert os.stat("mapped").st_ino == number and os.listdir() == ["mapped"]
    subprocess.run(["ramet", "cp", "-", f"{sys.argv[1]}/deep/er/mapped"], input=b"1", check=True)
    assert os.stat("mapped").st_size == 1
