"""What overlays, file servers and sparse copies ask of a file system. Its working directory is on a mount."""

import ctypes
import errno
import os
import subprocess
from pathlib import Path

Path("many").mkdir()
names = {f"{number:040}" for number in range(2000)}
for name in names:
    Path("many", name).touch()
seen = []
for entry in os.scandir("many"):
    os.rename(entry.path, "many/aside")
    os.rename("many/aside", entry.path)
    seen.append(entry.name)
    assert len(seen) <= len(names)
assert set(seen) == names

with open("sparse", "wb", 0) as sparse:
    os.pwrite(sparse.fileno(), b"x", 10_000)
    sparse.truncate(20_000)
    assert os.lseek(sparse.fileno(), 1, os.SEEK_DATA) == 8192
    assert os.lseek(sparse.fileno(), 8192, os.SEEK_HOLE) == 12288
    assert os.stat("sparse").st_blocks == 8

libc = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100


def handle_of(path):
    handle = ctypes.create_string_buffer((128).to_bytes(4, "little"), 136)
    assert libc.name_to_handle_at(AT_FDCWD, path, handle, ctypes.byref(ctypes.c_int()), 0) == 0
    return handle


Path("a/b").mkdir(parents=True)
for name in "kept", "removed":
    Path("a/b", name).write_text(name)
folder, kept, removed = map(handle_of, [b"a/b", b"a/b/kept", b"a/b/removed"])
os.unlink("a/b/removed")
Path("/proc/sys/vm/drop_caches").write_text("2")
here = os.open(".", os.O_RDONLY)
assert os.read(libc.open_by_handle_at(here, kept, 0), 9) == b"kept"
assert os.readlink(f"/proc/self/fd/{libc.open_by_handle_at(here, folder, 0)}").endswith("/a/b")
assert libc.open_by_handle_at(here, removed, 0) == -1 and ctypes.get_errno() == errno.ESTALE

OVERLAY = """mkdir upper work merged; mount -t overlay none -o lowerdir=a,upperdir=upper,workdir=work merged
    mv merged/b/kept merged/moved; test ! -e merged/b/kept; test -c upper/b/kept; grep -q kept upper/moved"""
subprocess.run(["unshare", "--mount", "sh", "-ec", OVERLAY], check=True)
