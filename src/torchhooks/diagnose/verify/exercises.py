"""The exercises that ship in knowledge/exercises.toml, and those that a site adds in its settings."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ...knowledge import table
from ...settings.layers import Settings

ACROSS_RANKS = "collective-across-ranks"  # torch's collective, when the ranks are a launcher's
_TIMES_AS_LONG_TO_COMPILE = 5


class Exercise(NamedTuple):
    """knowledge/exercises.toml describes the fields."""

    name: str
    package: str
    code: str
    versions: str = ""
    devices: Sequence[str] = ("cpu", "gpu")
    compiles: bool = False
    ranks: int = 1
    uses: Sequence[str] = ()
    only_if_used: bool = False
    is_shipped: bool = False
    names: Mapping[str, Any] = {}  # these replace the usual values of the code's global names

    def __str__(self) -> str:
        return f"{self.package}:{self.name}"

    def seconds(self, settings: Settings) -> int:
        return settings.trial_seconds * (_TIMES_AS_LONG_TO_COMPILE if self.compiles else 1)

    def matches(self, globs: Iterable[str]) -> bool:
        return any(fnmatchcase(self.name, glob) or fnmatchcase(str(self), glob) for glob in globs)

    def used_among(self, dependencies: Iterable[str]) -> str:
        """Returns the first of a recipe's dependencies that this exercise shows the use of."""
        return next((name for name in dependencies if name.lower() in self.uses), "")


def _completed(row: Mapping[str, Any], rows: Mapping[str, Any]) -> dict[str, Any]:
    return {**rows.get(row.get("like", ""), {}), **{key: value for key, value in row.items() if key != "like"}}


def known_exercises(settings: Settings) -> list[Exercise]:
    """A site's exercise replaces a shipped one of the same package and name."""
    shipped = [
        Exercise(name, package, is_shipped=True, **_completed(row, rows))
        for package, rows in table("exercises").items()
        for name, row in rows.items()
    ]
    own = [Exercise(name, **row) for name, row in settings.exercises.items()]
    return list({str(exercise): exercise for exercise in (*shipped, *own)}.values())
