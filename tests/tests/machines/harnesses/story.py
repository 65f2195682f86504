"""What a harness does with a sandbox, in calls that every generation of the SDK has."""

import subprocess
import time
import urllib.request

from e2b import CommandExitException, NotFoundException, PtySize, Sandbox, SandboxQuery, TimeoutException


def raises(kind, call):
    try:
        call()
    except kind as error:
        return error
    raise AssertionError(f"no {kind}")


def eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.2)


metadata = {"job": "a b&c=%41/é"}
with Sandbox.create(metadata=metadata, envs={"WHO": "world"}, network={"deny_out": ["0.0.0.0/0"]}) as sandbox:
    assert sandbox.traffic_access_token in sandbox.get_host(80)
    commands, files = sandbox.commands, sandbox.files
    assert commands.run("echo $WHO $USER $PWD").stdout == "world user /home/user\n"
    assert commands.run("id -un; pwd", user="root", cwd="~").stdout == "root\n/root\n"
    failed = raises(CommandExitException, lambda: commands.run("echo no >&2; exit 3"))
    assert (failed.exit_code, failed.stderr) == (3, "no\n")
    raises(TimeoutException, lambda: commands.run("sleep 600", timeout=3))
    eventually(lambda: not commands.list())

    name, content = 'src/it\'s $(a) "file".bin', bytes(range(256)) * 4096
    watcher = files.watch_dir(".", recursive=True)
    assert files.write(name, content).path == f"/home/user/{name}"
    assert name in [event.name for event in watcher.get_new_events()]
    watcher.stop()
    assert files.read(name, format="bytes") == content
    assert urllib.request.urlopen(sandbox.download_url(name)).read() == content
    assert files.rename(name, "/tmp/moved").size == len(content)
    raises(NotFoundException, lambda: files.read(name))
    files.write("src/kept.txt", "kept")
    assert [(entry.name, entry.owner) for entry in files.list("src")] == [("kept.txt", "user")]
    assert "src/kept.txt" in subprocess.check_output(["ramet", "diff", f"base/{sandbox.sandbox_id}"], text=True)

    terminal, screen = sandbox.pty.create(PtySize(rows=24, cols=80)), []
    sandbox.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=screen.append)
    assert b"30 100" in b"".join(screen)

    reader = commands.run("read line; echo got $line", background=True, stdin=True, timeout=0)
    reader.disconnect()
    assert [it.sandbox_id for it in Sandbox.list(SandboxQuery(metadata=metadata)).next_items()] == [sandbox.sandbox_id]
    sandbox.pause()
    assert not sandbox.is_running()
    again = Sandbox.connect(sandbox.sandbox_id).commands.connect(reader.pid)
    commands.send_stdin(reader.pid, "it\n")
    assert again.wait().stdout == "got it\n"
    assert sandbox.get_metrics()[0].mem_used > 0
assert not sandbox.is_running()
