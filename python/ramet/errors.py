"""The daemon's errors, as a class for each family of codes."""

from typing import Any


class Error(Exception):
    """A failure. `code` is stable, and `hint` is the way out."""

    def __init__(self, code: str, message: str, hint: str | None = None, details: dict[str, Any] | None = None) -> None:
        super().__init__(code, message, hint, details)
        self.code = code
        self.message = message
        self.hint = hint
        self.details = details or {}

    def __str__(self) -> str:
        return f"{self.message} ({self.hint})" if self.hint else self.message


class BadRequest(Error):
    """The request can never work."""


class Unauthorized(Error):
    """The token is missing, unknown, revoked or expired."""


class Forbidden(Error):
    """The key lacks the right, or the ref is read-only."""


class NotFound(Error):
    """There is no such volume, ref, machine or file."""


class NameInUse(Error):
    """The name is taken."""


class Refused(Error):
    """The present state forbids it."""


class Conflict(Error):
    """Both sides changed the same thing, and nothing has landed. `details["conflicts"]` says where."""


class StaleReview(Error):
    """What would land is not what was reviewed, and nothing has."""


class NoSpace(Error):
    """The disk is full, or the volume is at its quota."""


class Timeout(Error):
    """A command was killed at its time."""


class Unavailable(Error):
    """No daemon answers, or it or its bucket cannot serve just now."""


class DaemonLost(Error):
    """No answer came, so the request may or may not have taken effect."""


class CommandFailed(Error):
    """A command that had to succeed did not. `details["status"]` is its exit status."""


_CODES: dict[type[Error], tuple[str, ...]] = {
    BadRequest: ("bad_request", "bad_name", "invalid", "name_too_long"),
    Unauthorized: ("unauthorized",),
    Forbidden: ("forbidden", "read_only", "not_permitted"),
    NotFound: ("not_found", "gone", "no_volume", "no_ref", "no_machine"),
    NameInUse: ("name_in_use", "exists"),
    Refused: ("refused", "busy"),
    Conflict: ("conflict",),
    StaleReview: ("stale_review",),
    NoSpace: ("no_space", "quota"),
    Timeout: ("timeout",),
    Unavailable: ("stopped", "remote", "upstream", "overloaded", "host_down"),
}


def from_json(error: dict[str, Any]) -> Error:
    """The exception for an error that the daemon has sent."""
    kind = next((kind for kind, codes in _CODES.items() if error["code"] in codes), Error)
    return kind(error["code"], error["message"], error.get("hint"), error.get("details"))
