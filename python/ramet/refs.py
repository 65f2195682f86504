"""Branches and checkpoints."""

import math
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import Any, Literal, Self
from urllib.parse import quote, urlencode
from uuid import uuid4

from . import commands, errors
from .commands import Output, Result
from .transport import Transport
from .views import Diff, Effect

Side = Literal["source", "target"]
_INPUT_CHUNK = 256 << 10


class Ref:
    """A branch or a checkpoint, by its name."""

    def __init__(self, transport: Transport, volume: str, name: str) -> None:
        self._transport = transport
        self.volume = volume
        self.name = name
        self._volume_url = f"/v1/volumes/{quote(volume, safe='')}"
        self._url = f"{self._volume_url}/refs/{quote(name, safe='')}"

    def __str__(self) -> str:
        return f"{self.volume}/{self.name}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    def _post(self, route: str, *, repeatable: bool = False, **fields: object) -> Any:
        for other in fields.values():
            if isinstance(other, Ref) and other.volume != self.volume:
                raise errors.BadRequest("bad_request", f"{other} is not in {self.volume}", "name a ref of that volume")
        given = {name: value.name if isinstance(value, Ref) else value for name, value in fields.items()}
        return self._transport.call("POST", f"{self._url}/{route}", given, repeatable=repeatable)

    def _branch(self, name: str | None, count: int | None, ttl: float | None, independent: bool) -> "list[Fork]":
        made = self._post(
            "branch",
            repeatable=True,
            request_id=uuid4().hex,
            name=name or f"try-{uuid4().hex[:6]}",
            count=count,
            ttl_seconds=None if ttl is None else math.ceil(ttl),
            independent=independent,
        )
        return [Fork(self._transport, self.volume, view["name"]) for view in made]

    def fork(self, name: str | None = None, *, ttl: float | None = None, independent: bool = False) -> "Fork":
        """A branch with these files and this machine. With `ttl`, it is deleted after so many seconds."""
        return self._branch(name, None, ttl, independent)[0]

    def forks(
        self, count: int, name: str | None = None, *, ttl: float | None = None, independent: bool = False
    ) -> "Forks":
        """`NAME-1` to `NAME-count`: all of them, or none."""
        return Forks(self._branch(name, count, ttl, independent))

    def checkpoint(self, name: str | None = None, message: str = "") -> "Ref":
        """Freezes this branch, with its machine."""
        made = self._post("checkpoint", repeatable=True, request_id=uuid4().hex, name=name, message=message)
        return Ref(self._transport, self.volume, made["name"])

    def rollback(self, to: "Ref | str | None" = None) -> "Ref":
        """Goes back to a checkpoint, by default the last. Returns one that undoes this for a day."""
        return Ref(self._transport, self.volume, self._post("rollback", to=to)["undo"]["name"])

    def unseen_effects(self) -> list[Effect]:
        """What has happened outside that this ref does not know of, as after a rollback."""
        query = urlencode({"ref": self.name, "unseen": "true"})
        return [Effect.from_json(view) for view in self._transport.call("GET", f"{self._volume_url}/ledger?{query}")]

    def delete(self) -> None:
        self._transport.call("DELETE", self._url)

    def _file_url(self, route: str, path: str) -> str:
        # The API takes a path that begins with a quote to be quoted.
        return f"{self._url}/{route}?" + urlencode({"path": "./" + path if path.startswith('"') else path})

    def read(self, path: str) -> bytes:
        return self._transport.send("GET", self._file_url("file", path))

    def write(self, path: str, content: bytes | str) -> None:
        """Makes or replaces a file, whole or not at all."""
        self._transport.send(
            "PUT", self._file_url("file", path), content.encode() if isinstance(content, str) else content
        )

    def files(self, folder: str = "") -> list[str]:
        """The names in a folder."""
        return [view["name"] for view in self._transport.call("GET", self._file_url("files", folder))]

    def _execute(
        self,
        command: str | Sequence[str],
        stdin: bytes | str,
        env: Mapping[str, str] | None,
        cwd: str,
        user: str | None,
        timeout: float | None,
    ) -> Iterator[Output | int]:
        request = {
            "command": ["sh", "-c", command] if isinstance(command, str) else list(command),
            "environment": [f"{name}={value}" for name, value in (env or {}).items()],
            "directory": cwd,
            "user": user,
            "timeout_ms": None if timeout is None else math.ceil(timeout * 1000),
        }
        data = stdin.encode() if isinstance(stdin, str) else stdin
        chunks = (b64encode(data[at : at + _INPUT_CHUNK]).decode() for at in range(0, len(data), _INPUT_CHUNK))
        messages: list[dict[str, Any]] = [request, *({"stdin": chunk} for chunk in chunks)]
        return commands.follow(self._transport.converse(f"{self._url}/machine/exec", messages))

    def run(
        self,
        command: str | Sequence[str],
        *,
        check: bool = False,
        stdin: bytes | str = b"",
        env: Mapping[str, str] | None = None,
        cwd: str = "",
        user: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Runs a line for `sh`, or a program with its arguments, in this branch's machine. It is never tried twice."""
        *outputs, status = self._execute(command, stdin, env, cwd, user, timeout)
        assert isinstance(status, int)

        def text(stream: str) -> str:
            return "".join(it.text for it in outputs if isinstance(it, Output) and it.stream == stream)

        if check and status != 0:
            raise commands.failed(status, text("stderr"))
        return Result(status, text("stdout"), text("stderr"))

    def stream(
        self,
        command: str | Sequence[str],
        *,
        stdin: bytes | str = b"",
        env: Mapping[str, str] | None = None,
        cwd: str = "",
        user: str | None = None,
        timeout: float | None = None,
    ) -> Iterator[Output]:
        """As `run` with `check`, giving the output as it comes. Leaving the loop kills the command."""
        for item in self._execute(command, stdin, env, cwd, user, timeout):
            if isinstance(item, Output):
                yield item
            elif item != 0:
                raise commands.failed(item)

    def diff(
        self, against: "Ref | str | None" = None, *, into: "Ref | str | None" = None, prefer: Side | None = None
    ) -> Diff:
        """What a promote would land, or with `against` how this differs from another ref."""
        return Diff.from_json(self._post("diff", repeatable=True, against=against, into=into, prefer=prefer, stat=True))

    def patch(self) -> bytes:
        """What a promote into main would land, for `git apply`."""
        return self._transport.send("POST", f"{self._url}/patch", repeatable=True)

    def promote(
        self,
        into: "Ref | str | None" = None,
        *,
        expect: Diff | str | None = None,
        prefer: Side | None = None,
        machine: Side | None = None,
    ) -> "Ref | None":
        """Lands these changes, and with `expect` only if they are those of that diff. Returns the target's undo."""
        reviewed = expect.id if isinstance(expect, Diff) else expect
        undo = self._post("promote", into=into, expect=reviewed, prefer=prefer, machine=machine)["undo"]
        return Ref(self._transport, self.volume, undo["name"]) if undo else None


class Fork(Ref):
    """A new branch. A `with` block deletes it at its end, and after an exception keeps its files for a day."""

    _is_kept = False

    def keep(self) -> Self:
        """Has it outlive its `with` block."""
        self._is_kept = True
        return self

    def delete(self) -> None:
        super().delete()
        # Its name may go to another, which the end of its block must leave alone.
        self._is_kept = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._is_kept:
            return
        try:
            with suppress(errors.NotFound):
                done = self._transport.call("POST", "/v1/delete", {"addresses": [str(self)], "keep": error is not None})
                if error:
                    error.add_note(f"the files of {self} are kept for a day as {self.volume}/{done['kept'][0]}")
        except errors.Error as failure:
            if error is None:
                raise
            error.add_note(f"{self} is left: {failure}")


class Forks(list[Fork]):
    """Forks of one ref, which a `with` block ends together."""

    def __init__(self, forks: Sequence[Fork]) -> None:
        super().__init__(forks)
        self._exits = ExitStack()
        for fork in forks:
            self._exits.push(fork)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._exits.__exit__(kind, error, traceback)
