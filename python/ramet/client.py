"""Finding a daemon."""

import os
from pathlib import Path
from urllib.parse import quote, urlsplit

from . import errors
from .refs import Ref
from .transport import Transport


def _default_store() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(os.environ.get("RAMET_STORE") or Path(data, "ramet"))


class Client:
    """The daemon of `store`, or at `url` with `token`. By default, the one that the `ramet` command would use."""

    def __init__(
        self, url: str | None = None, token: str | None = None, *, store: str | os.PathLike[str] | None = None
    ) -> None:
        if url is None and store is None:
            # The variable's token goes to the variable's URL alone.
            url, token = os.environ.get("RAMET_URL") or None, token or os.environ.get("RAMET_TOKEN") or None
        if url is None and token is None:
            self._transport = Transport(Path(store or _default_store()).absolute(), None)
        elif url and token and urlsplit(url.strip()).scheme in ("http", "https"):
            self._transport = Transport(url.strip(), token.strip())
        else:
            why = "a daemon on the network needs both a URL, which begins with http:// or https://, and a token"
            raise errors.BadRequest("bad_request", why, "`ramet env --for api` prints them")

    def ref(self, address: str) -> Ref:
        """`VOLUME/NAME`, or `VOLUME` for its main branch."""
        volume, slash, name = address.partition("/")
        if not volume or "/" in name or (slash and not name):
            raise errors.BadRequest("bad_request", f"{address!r} is not a ref", "write VOLUME or VOLUME/NAME")
        return Ref(self._transport, volume, name or "main")

    def create(self, volume: str) -> Ref:
        """Makes an empty volume, and returns its main branch."""
        self._transport.call("POST", "/v1/volumes", {"name": volume})
        return self.ref(volume)

    def volumes(self) -> list[str]:
        return [view["name"] for view in self._transport.call("GET", "/v1/volumes")]

    def refs(self, volume: str) -> list[Ref]:
        """The branches and checkpoints of a volume."""
        views = self._transport.call("GET", f"/v1/volumes/{quote(volume, safe='')}/refs")
        return [Ref(self._transport, volume, view["name"]) for view in views]
