"""A command in a guest, and what it gives."""

import codecs
from base64 import b64decode
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

from . import errors

Stream = Literal["stdout", "stderr"]
_STREAMS: tuple[Stream, ...] = ("stdout", "stderr")


@dataclass(frozen=True)
class Output:
    """Some of what a command has written."""

    stream: Stream
    text: str


@dataclass(frozen=True)
class Result:
    """A command that has ended. What it wrote to its branch is durable."""

    status: int
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0


def follow(events: Generator[dict[str, Any], None, None]) -> Iterator[Output | int]:
    """The output of a command as it comes, and last its exit status."""
    # A character may be split between two events.
    decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in _STREAMS}
    with closing(events):
        for event in events:
            if "error" in event:
                raise errors.from_json(event["error"])
            for stream, decoder in decoders.items():
                if text := decoder.decode(b64decode(event.get(stream, "")), final="exit" in event):
                    yield Output(stream, text)
            if "exit" in event:
                yield event["exit"]
                return


def failed(status: int, stderr: str = "") -> errors.CommandFailed:
    why = f"the command ended with status {status}"
    return errors.CommandFailed("exit", why, stderr[-2000:].strip() or None, {"status": status})
