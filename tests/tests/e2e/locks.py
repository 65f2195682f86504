"""Takes `fcntl` locks on one file through two mounts, which are the arguments."""

import errno
import fcntl
import os
import signal
import struct
import sys

one, two = (os.open(f"{folder}/ranges", os.O_RDWR | os.O_CREAT) for folder in sys.argv[1:])


def is_free(file, start, length, mode=fcntl.LOCK_EX):
    try:
        fcntl.lockf(file, mode | fcntl.LOCK_NB, length, start)
    except OSError as error:
        assert error.errno == errno.EAGAIN
        return False
    fcntl.lockf(file, fcntl.LOCK_UN, length, start)
    return True


def record(kind, start=0, length=0):
    return struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)


def ring(*_):
    raise TimeoutError


fcntl.lockf(one, fcntl.LOCK_EX, 30, 0)
fcntl.lockf(one, fcntl.LOCK_UN, 10, 10)
fcntl.lockf(one, fcntl.LOCK_SH, 10, 20)
assert [is_free(two, start, 10) for start in (0, 10, 20, 30)] == [False, True, False, True]
assert is_free(two, 20, 10, fcntl.LOCK_SH)
assert fcntl.fcntl(two, fcntl.F_GETLK, record(fcntl.F_WRLCK, 25)) == record(fcntl.F_RDLCK, 20, 10)
fcntl.flock(two, fcntl.LOCK_EX | fcntl.LOCK_NB)

signal.signal(signal.SIGALRM, ring)
signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    fcntl.lockf(two, fcntl.LOCK_EX)
    sys.exit("it got the lock")
except TimeoutError:
    pass

# Closing any descriptor ends a process's locks. Those of an open file end with its last.
os.close(os.dup(one))
assert is_free(two, 0, 0)
fcntl.fcntl(one, fcntl.F_OFD_SETLK, record(fcntl.F_WRLCK))
os.close(os.dup(one))
assert not is_free(two, 0, 0)
os.close(one)
fcntl.lockf(two, fcntl.LOCK_EX)
