"""An agent's whole loop, by the official client."""

import asyncio
import json
import os
import re
import subprocess
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def sh(line):
    return subprocess.check_output(line, shell=True, text=True)


def over_stdio(*more):
    config = json.loads(Path("mcp.json").read_text())["mcpServers"]["ramet"]
    return StdioServerParameters(command=config["command"], args=[*config["args"], *more], env=dict(os.environ))


def over_http():
    url, token = sh(". ./agent.env; echo $RAMET_URL $RAMET_TOKEN").split()
    client = httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=300)
    return streamable_http_client(f"{url}/mcp", http_client=client)


def caller(client):
    async def call(tool, fails=False, **arguments):
        result = await client.call_tool(tool, arguments)
        assert bool(result.is_error) == fails, result
        assert len(result.content[0].text) < 25_000
        return result.content[0].text

    return call


async def loop(client, name):
    call, ref = caller(client), f"app/{name}"
    hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
    assert {name for name, it in hints.items() if it.read_only_hint} == {"list", "list_files", "read_file", "diff"}
    assert hints["rollback"].destructive_hint and not hints["fork"].destructive_hint
    assert await call("list") == "app\n"
    for tool, arguments in [("run", {"command": "true"}), ("write_file", {"path": "a", "content": ""})]:
        assert "forks of your own" in await call(tool, fails=True, ref="app/main", **arguments)

    assert (await call("fork", ref="app", name=name)).startswith(ref)
    await call("write_file", ref=ref, path=f"{name}/index.html", content="one\r\ntwo\r\nthree\r\nthree\r\n")
    file = {"ref": ref, "path": f"{name}/index.html"}
    await asyncio.gather(
        call("edit_file", old="one\n", new="1\n", **file), call("edit_file", old="two", new="2", **file)
    )
    assert "2 times" in await call("edit_file", fails=True, old="three", new="3", **file)
    assert await call("read_file", **file) == "1\r\n2\r\nthree\r\nthree\r\n"
    assert "[exit status 3]" in await call("run", ref=ref, command="exit 3")
    assert "timeout" in await call("run", fails=True, ref=ref, command="sleep 60", timeout_seconds=1)
    long = await call("run", ref=ref, command="seq 20000 | tee long")
    assert long.startswith("1\n") and "bytes are cut" in long and "20000\n" in long
    offset = int(re.search(r"offset (\d+)", await call("read_file", ref=ref, path="long"))[1])
    assert (await call("read_file", ref=ref, path="long", offset=offset))[:50] == sh("seq 20000")[offset:][:50]

    job = int((await call("run", ref=ref, command=f"exec httpd -f -p 8000 -h {name}", background=True)).split()[-1])
    await call("run", ref=ref, command="rm long")
    await call("checkpoint", ref=ref)
    await call("run", ref=ref, command=f"rm -r {name}")
    sh(f"""curl -sf --unix-socket store/api.sock http://ramet/v1/volumes/app/refs/{name}/ledger \
           -d '{{"method": "POST", "host": "{name}.test", "path": "/pay"}}'""")
    assert f"POST {name}.test/pay" in await call("rollback", ref=ref)
    assert "running" in await call("job", ref=ref, id=job)
    assert sh("curl -sf " + await call("link_port", ref=ref, port=8000)).startswith("1\n2\n")
    await call("job", ref=ref, id=job, kill=True)

    diff = await call("diff", ref=ref)
    assert "+three" in diff and await call("list_files", ref=ref) == f"{name}/\n"
    assert "forbidden" in await call("promote", fails=True, ref=ref, expect=diff.split()[1].strip(":"))
    await call("delete", fails=True, ref="app/main")
    await call("delete", ref=ref)


@pytest.mark.parametrize("transport", [over_stdio, over_http])
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_agent_works_in_forks_of_its_own(transport, mode):
    async def session():
        async with Client(transport(), mode=mode) as client:
            await loop(client, f"{transport.__name__[5:]}-{mode}")

    sh("ramet vm start app; ramet vm suspend app")
    asyncio.run(session())
    assert sh("ramet ls app") == ""


def test_an_agent_promotes_when_told_and_its_key_ends_with_it():
    async def session():
        async with Client(over_stdio("--can-promote")) as client:
            call = caller(client)
            await call("fork", ref="app", name="trusted")
            await call("write_file", ref="app/trusted", path="done", content="yes")
            assert "stale_review" in await call("promote", fails=True, ref="app/trusted", expect="0")
            await call(
                "promote", ref="app/trusted", expect=(await call("diff", ref="app/trusted")).split()[1].strip(":")
            )

    asyncio.run(session())
    assert sh("ramet cat app/main/done") == "yes"
    sh("timeout 30 sh -c 'while ramet key list | grep -q \"an agent\"; do sleep 0.1; done'")
