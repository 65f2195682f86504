"""The Python package, over the socket and over TCP."""

import json
import socket
import subprocess
import threading
import time

import pytest
import ramet


def sh(line):
    return subprocess.check_output(line, shell=True, text=True)


KEY = json.loads(sh("ramet --json key create --can read,fork,promote"))


@pytest.fixture(params=["socket", "tcp"])
def main(request):
    return (ramet.Client() if request.param == "socket" else ramet.Client(KEY["url"], KEY["token"])).ref("app")


def test_output_streams_and_leaving_the_loop_kills_the_command(main):
    with main.fork() as fork:
        for output in fork.stream("printf '\\303'; sleep 0.2; printf '\\251' ; exec sleep 600"):
            assert output == ramet.Output("stdout", "é")
            break
        deadline = time.monotonic() + 60
        while fork.run("pidof sleep").ok:
            assert time.monotonic() < deadline
        assert fork.run(["cat"], stdin="x" * 3_000_000).stdout == "x" * 3_000_000
        assert fork.run("echo $A >&2; exit 2", env={"A": "a b"}) == ramet.Result(2, "", "a b\n")
        with pytest.raises(ramet.CommandFailed):
            list(fork.stream("false"))
        with pytest.raises(ramet.Timeout):
            fork.run("sleep 60", timeout=0.5)


def test_errors_have_a_class_and_an_exception_loses_no_fork(main):
    with pytest.raises(ramet.NotFound, match="ramet ls"):
        main.read("nothing")
    with pytest.raises(ramet.BadRequest):
        main.promote(into=ramet.Client().ref("other"))
    with pytest.raises(ramet.StaleReview) as raised, main.forks(2) as (one, other):
        seen = one.diff()
        one.write('"odd" & 100%', "work")
        before = one.checkpoint()
        one.write("more", "")
        one.rollback(before)
        with pytest.raises(ramet.NameInUse):
            main.fork(other.keep().name)
        before.delete()
        one.promote(expect=seen)
    (note,) = raised.value.__notes__
    assert ramet.Client().ref(note.split()[-1]).read('"odd" & 100%') == b"work"
    other.delete()
    assert [ref.name for ref in ramet.Client().refs("app")] == ["main"]


def test_a_token_alone_never_stands_for_the_owner(monkeypatch):
    with pytest.raises(ramet.Forbidden):
        ramet.Client(KEY["url"], KEY["token"]).ref("app").write("a", "")
    monkeypatch.setenv("RAMET_TOKEN", KEY["token"])
    with pytest.raises(ramet.BadRequest):
        ramet.Client()


def test_a_lost_answer_makes_one_fork_and_repeats_no_rollback():
    listener, requests = socket.create_server(("127.0.0.1", 0)), []

    def lose_every_other_answer():
        while True:
            with listener.accept()[0] as client, socket.create_connection(KEY["url"][7:].split(":")) as daemon:
                time.sleep(0.2)
                requests.append(client.recv(1 << 16))
                daemon.sendall(requests[-1].replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
                answer = daemon.makefile("rb").read()
                client.sendall(b"" if len(requests) % 2 else answer)

    threading.Thread(target=lose_every_other_answer, daemon=True).start()
    fork = ramet.Client(f"http://127.0.0.1:{listener.getsockname()[1]}", KEY["token"]).ref("app").fork()
    with pytest.raises(ramet.DaemonLost):
        fork.rollback()
    assert len(requests) == 3
    assert [ref.name for ref in ramet.Client().refs("app")] == ["main", fork.name]
