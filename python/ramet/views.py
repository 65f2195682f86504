"""What the daemon says of changes and effects."""

from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Change:
    """One path. `status` is added, changed, removed or renamed, and a binary file counts no lines."""

    path: str
    status: str
    added: int
    removed: int
    can_run: bool


@dataclass(frozen=True)
class Diff:
    """What a promote would land. `json` has all the rest: folded folders, commits, the root disk."""

    id: str
    against: str
    changes: list[Change]
    conflicts: list[str]
    json: dict[str, Any] = field(repr=False)

    @classmethod
    def from_json(cls, view: dict[str, Any]) -> Self:
        def change(it: dict[str, Any]) -> Change:
            lines = it.get("lines", {})
            return Change(it["path"], it["status"], lines.get("added", 0), lines.get("removed", 0), it["can_run"])

        conflicts = [conflict["path"] for conflict in view["conflicts"]]
        return cls(view["id"], view["against"], [change(it) for it in view["changes"]], conflicts, view)

    @property
    def lines(self) -> int:
        """How many are added or removed."""
        return sum(change.added + change.removed for change in self.changes)


@dataclass(frozen=True)
class Effect:
    """Something that a branch did to the outside world, which no rollback undoes."""

    method: str
    host: str
    path: str
    branch: str
    time: str

    @classmethod
    def from_json(cls, view: dict[str, Any]) -> Self:
        return cls(view["method"], view["host"], view["path"], view["branch"], view["time"])
