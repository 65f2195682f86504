"""Runs in a guest's workspace: a new file that is only written stays one with what others read and map of it."""

import mmap
import os
import random
import threading

choose = random.Random(1)
for number in range(20):
    name = f"file-{number}"
    writer = os.open(name, os.O_WRONLY | os.O_CREAT)
    model = bytearray(choose.randbytes(20_000))
    os.write(writer, model)
    other = os.open(name, os.O_RDWR)
    mapped = mmap.mmap(other, len(model))
    for step in range(30):
        data = choose.randbytes(choose.randrange(1, 6000))
        at, way = choose.randrange(len(mapped) - len(data)), choose.randrange(5)
        if way == 0:
            mapped[at : at + len(data)] = data
        elif way == 1:
            at = len(model)
            os.pwrite(writer, data, at)
        else:
            os.pwrite(other if way == 2 else writer, data, at)
        model[at : at + len(data)] = data
        if choose.randrange(3) == 0:
            assert os.pread(other, 1 << 20, 0) == model, (name, step)
            assert mapped[:] == model[: len(mapped)], (name, step)
    mapped.flush()
    with open(f"{name}.expected", "w+b") as expected:
        expected.write(model)


def follow():
    while writing:
        os.pread(reader, 8, 0)


writer, reader, writing = os.open("count", os.O_WRONLY | os.O_CREAT), os.open("count", 0), True
follower = threading.Thread(target=follow, daemon=True)
follower.start()
for count in range(300):
    os.pwrite(writer, b"%8d" % count, 0)
    assert int(os.pread(reader, 8, 0)) == count
writing = False
