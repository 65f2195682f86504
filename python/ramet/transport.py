"""Requests to a daemon, each on a connection of its own, so that threads can share a client."""

import json
import os
import socket
import threading
import time
from collections.abc import Generator
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from . import errors

_PAUSES = (0.1, 0.4, 1.0, 2.0)
_CONNECT_SECONDS = 10
_LOST = (OSError, HTTPException)


def _lost(cause: object) -> errors.DaemonLost:
    hint = "the request may or may not have taken effect"
    return errors.DaemonLost("daemon_lost", f"the daemon did not answer: {cause}", hint)


def _check(response: HTTPResponse) -> None:
    if response.status >= 300:
        try:
            failure = json.loads(response.read())["error"]
        except (ValueError, KeyError, TypeError):
            why = f"the answer was {response.status}, and not as Ramet's API gives it"
            raise errors.Error("protocol", why, "`ramet status` shows the API's URL") from None
        raise errors.from_json(failure)


class Transport:
    """The way to one daemon: its store's socket, or a URL with a token."""

    def __init__(self, where: Path | str, token: str | None) -> None:
        self._where = where
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def _open(self) -> HTTPConnection:
        if isinstance(self._where, str):
            url = urlsplit(self._where)
            kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
            connection = kind(url.netloc, timeout=_CONNECT_SECONDS)
            connection.connect()
            connection.sock.settimeout(None)
            return connection
        # A store's path may be too long for the address of a socket.
        folder = os.open(self._where, os.O_PATH)
        connection = HTTPConnection("ramet")
        connection.sock = socket.socket(socket.AF_UNIX)
        try:
            connection.sock.connect(f"/proc/self/fd/{folder}/api.sock")
        except OSError:
            connection.close()
            raise
        finally:
            os.close(folder)
        return connection

    def _connect(self) -> HTTPConnection:
        try:
            return self._open()
        except _LOST as cause:
            why = f"no daemon answers at {self._where}: {cause}"
            raise errors.Unavailable("no_daemon", why, "`ramet serve --detach` starts one") from cause

    def _once(self, method: str, path: str, body: bytes) -> bytes:
        with closing(self._connect()) as connection:
            try:
                # A daemon that hangs up early has said why in its answer.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(method, path, body, self._headers)
                response = connection.getresponse()
                _check(response)
                return response.read()
            except _LOST as cause:
                raise _lost(cause) from cause

    def send(self, method: str, path: str, body: bytes = b"", *, repeatable: bool = False) -> bytes:
        """Tries again if the request did nothing, or if it is `repeatable` and may have."""
        for pause in _PAUSES:
            try:
                return self._once(method, path, body)
            except errors.Error as error:
                did_nothing = error.code in ("no_daemon", "overloaded")
                if not (did_nothing or (error.code == "daemon_lost" and (repeatable or method == "GET"))):
                    raise
            time.sleep(pause)
        return self._once(method, path, body)

    def call(self, method: str, path: str, body: object = None, *, repeatable: bool = False) -> Any:
        """Sends JSON, and returns the JSON that comes back."""
        content = b"" if body is None else json.dumps(body).encode()
        return json.loads(self.send(method, path, content, repeatable=repeatable) or "null")

    def converse(self, path: str, messages: list[dict[str, Any]]) -> Generator[dict[str, Any], None, None]:
        """Sends lines of JSON while it gives those of the answer. Closing the iterator hangs up."""
        body = "".join(json.dumps(message) + "\n" for message in messages).encode()

        def feed(to: socket.socket) -> None:
            # A command need not read all of its input.
            with suppress(OSError):
                to.sendall(body)

        with closing(self._connect()) as connection:
            raw = connection.sock
            try:
                connection.request("POST", path, headers={**self._headers, "Content-Length": str(len(body))})
                threading.Thread(target=feed, args=(raw,), daemon=True).start()
                with connection.getresponse() as response:
                    _check(response)
                    yield from map(json.loads, response)
                raise _lost("its answer ended early")
            except (*_LOST, ValueError) as cause:
                raise _lost(cause) from cause
            finally:
                with suppress(OSError):
                    raw.shutdown(socket.SHUT_RDWR)
