"""What Ramet adds to a sandbox: keys, rules, the ledger, and files that outlast a timeout."""

import http.client
import json
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from e2b import Sandbox, SandboxState, Template

API = urlsplit(os.environ["E2B_API_URL"]).netloc
PORT = os.environ["WEB_PORT"]


def ramet(line):
    return json.loads(subprocess.check_output(f"ramet --json {line}", shell=True))


def key(flags):
    return ramet(f"key create {flags}")["token"].replace("ramet_", "e2b_")


def get(path, **headers):
    connection = http.client.HTTPConnection(API)
    connection.request("GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    response = connection.getresponse()
    return response.status, response.read().decode()


def eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def fetch(sandbox, host, more=""):
    return sandbox.commands.run(f"curl -s -o /dev/null -w '%{{http_code}}' https://{host}:{PORT}{more}; true").stdout


def test_a_request_narrows_the_rules_and_only_an_admin_widens_them():
    api, other = f"api.test:{PORT}", f"files.test:{PORT}"
    ramet(f"egress allow base 127.0.0.1:{PORT}")
    with Sandbox.create(allow_internet_access=True) as sandbox:
        assert fetch(sandbox, "api.test") != "200"
        ramet(f"egress allow base {api}")
        assert fetch(sandbox, "api.test") == "200"
        with pytest.raises(Exception, match="ramet egress allow"):
            sandbox.update_network({"allow_out": [other]})
        sandbox.update_network({"deny_out": ["0.0.0.0/0"]})
        assert fetch(sandbox, "api.test") != "200"
        with sandbox.fork()[0] as fork:
            fork.update_network({})
            assert fetch(fork, "api.test") != "200"
        sandbox.update_network({"deny_out": ["0.0.0.0/0"], "allow_out": [api]})
        assert fetch(sandbox, "api.test") == "200"
    with Sandbox.create(network={"allow_out": [f"*.test:{PORT}"]}, api_key=key("--can fork,admin")) as wide:
        wide.update_network({"allow_out": [other]})
        assert (fetch(wide, "files.test"), fetch(wide, "api.test")) == ("200", "200")
        assert fetch(wide, "pay.test") != "200"
        ramet(f"egress deny base {other}")
        with wide.fork()[0] as fork:
            assert fetch(fork, "files.test") != "200"
        wide.update_network({"allow_out": [other]})
        wide.update_network({})
        assert fetch(wide, "files.test") != "200"


def test_only_sandboxes_of_one_lineage_share_a_ledger():
    ramet(f"egress allow base 127.0.0.1:{PORT} api.test:{PORT}")
    with Sandbox.create(envs={"KEPT": "yes"}) as first, Sandbox.create() as unrelated:
        snapshot = first.create_snapshot(name="Before_Paying")
        with first.fork()[0] as fork, Sandbox.create("Before_Paying") as restored:
            paid = [fetch(sandbox, "api.test", "/pay -d 1") for sandbox in (first, unrelated, fork, restored)]
            assert paid == ["200", "200", "409", "409"]
            assert restored.commands.run("echo $KEPT").stdout == "yes\n"
        with pytest.raises(Exception, match="no template"):
            Sandbox.create("Before_Paying", api_key=key("--can fork"))
        assert Sandbox.delete_snapshot(snapshot.snapshot_id)


def test_a_token_opens_one_sandbox_and_ends_with_its_key():
    own = ramet("key create --scope base/main --can fork")
    sandbox = Sandbox.create(api_key=own["token"].replace("ramet_", "e2b_"))
    sandbox.commands.run("echo page >index.html; exec busybox httpd -f -p 127.0.0.1:8000", background=True, timeout=0)
    name, host, signed = sandbox.sandbox_id, sandbox.get_host(8000), sandbox.download_url("index.html")
    eventually(lambda: get("/", Host=host) == (200, "page\n"))
    assert get("/", Host=f"8000-{name}.localhost")[0] == 401
    token, traffic = sandbox._envd_access_token, sandbox.traffic_access_token
    assert get("/", E2b_Sandbox_Id=name, E2b_Sandbox_Port="8000", E2b_Traffic_Access_Token=traffic)[0] == 200
    assert get("/files?path=index.html", Host=f"49983-{name}.localhost", X_Access_Token=token) == (200, "page\n")
    assert get("/files?path=index.html", Host=f"49983-{name}.localhost", X_Access_Token=traffic)[0] == 401
    assert get(signed.split(API)[1].replace("index.html", "/etc/shadow"))[0] == 401
    with Sandbox.create() as other:
        assert get("/health", E2b_Sandbox_Id=other.sandbox_id, X_Access_Token=token)[0] == 401
    for flags in ("--can read", "--can fork", "--scope app --can read,fork,exec,admin"):
        stranger = key(flags)
        assert Sandbox.list(api_key=stranger).next_items() == []
        assert get(f"/sandboxes/{name}", X_API_Key=stranger)[0] in (403, 404)

    with socket.create_connection(API.split(":")) as cut:
        head = f"POST /files?path=index.html HTTP/1.1\r\nHost: {API}\r\nE2b-Sandbox-Id: {name}\r\n"
        cut.sendall(f"{head}X-Access-Token: {token}\r\nContent-Length: 9\r\n\r\nhalf".encode())
    packed = http.client.HTTPConnection(API)
    headers = {"E2b-Sandbox-Id": name, "X-Access-Token": token, "Content-Encoding": "gzip"}
    packed.request("POST", "/files?path=index.html", b"this is not gzip", headers)
    assert packed.getresponse().status == 400
    assert sandbox.files.read("index.html") == "page\n"

    ramet(f"key revoke {own['id']}")
    assert get("/", Host=host)[0] == get(signed.split(API)[1])[0] == 401
    assert Sandbox.kill(name)


def test_a_guest_that_takes_no_upload_cannot_keep_its_sandbox_alive():
    sandbox = Sandbox.create()
    stop = "until grep -qas '^/proc/1/exe' /proc/[1-9]?*/cmdline; do :; done; kill -STOP -1; touch stopped; sleep 900"
    sandbox.commands.run(stop, background=True, user="root", timeout=0)
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(sandbox.files.write, "/tmp/large", bytes(200 << 20), request_timeout=300)
        eventually(lambda: "stopped" in [it["name"] for it in ramet(f"ls base/{sandbox.sandbox_id}")])
        assert sandbox.kill() and upload.exception()


def test_what_is_not_served_names_the_way_here():
    with pytest.raises(Exception, match="ramet vm create"):
        Template.build(Template().from_image("debian"), "mine")
    with pytest.raises(Exception, match="ramet vm create"):
        Sandbox.create("app")
    with pytest.raises(Exception, match="ramet secret set"):
        Sandbox.create(network={"rules": {"api.test": [{"transform": {"headers": {"A": "b"}}}]}})


def test_a_sandbox_outlasts_a_restart_and_its_files_outlast_its_time():
    sandbox = Sandbox.create(metadata={"a": "b"}, timeout=900)
    job, before = sandbox.commands.run("sleep 900", background=True, timeout=0), sandbox.get_info()
    pausing = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    sandbox.files.write("work.txt", "an hour of it")
    subprocess.run("ramet stop && ramet --store $RAMET_STORE serve --detach", shell=True, check=True)
    assert sandbox.get_info() == before
    assert [it.pid for it in sandbox.commands.list()] == [job.pid]

    for each in (sandbox, pausing):
        each.set_timeout(1)
    eventually(lambda: sandbox.sandbox_id not in [ref["name"] for ref in ramet("list base")])
    assert not sandbox.is_running()
    ended = next(
        entry
        for entry in ramet("audit base")
        if entry["target"].endswith(sandbox.sandbox_id) and entry["action"] == "sandbox end"
    )
    assert [change["path"] for change in ramet(f"diff base/{ended['detail'].split()[-1]}")["changes"]] == ["work.txt"]
    eventually(lambda: pausing.get_info().state == SandboxState.PAUSED)
    assert pausing.commands.run("echo awake").stdout == "awake\n"
