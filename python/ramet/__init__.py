"""Fork, run, review and promote workspaces of a Ramet daemon."""

from .client import Client
from .commands import Output, Result
from .errors import (
    BadRequest,
    CommandFailed,
    Conflict,
    DaemonLost,
    Error,
    Forbidden,
    NameInUse,
    NoSpace,
    NotFound,
    Refused,
    StaleReview,
    Timeout,
    Unauthorized,
    Unavailable,
)
from .refs import Fork, Forks, Ref
from .views import Change, Diff, Effect

__all__ = [
    "BadRequest",
    "Change",
    "Client",
    "CommandFailed",
    "Conflict",
    "DaemonLost",
    "Diff",
    "Effect",
    "Error",
    "Forbidden",
    "Fork",
    "Forks",
    "NameInUse",
    "NoSpace",
    "NotFound",
    "Output",
    "Ref",
    "Refused",
    "Result",
    "StaleReview",
    "Timeout",
    "Unauthorized",
    "Unavailable",
]
