"""A fault is one piece of evidence about one file, before any waiving, grouping or wording."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from ..host.redaction import redacted
from ..knowledge import cause_row, messages
from .remedy import Advice, Remedy
from .roles import FileFacts, rule_for
from .severity import ERROR, FAILURES, Effect, Grade, Occasion, Role, severity_of


class Cause(Protocol):
    """A NamedTuple. Faults with equal causes become one finding, and the class's name selects its messages."""

    def _asdict(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Fault:
    code: str
    cause: Cause
    remedies: tuple[Remedy, ...] = (Advice(),)  # any one of them would do; the best comes first
    file: str = ""
    symbols: tuple[str, ...] = ()
    library: str = ""  # what the file lacks or mismatches; a waiver can name it
    # Values for the messages; they never split a finding. "rows" are further details, and "keys" go into the JSON.
    facts: Mapping[str, Any] = field(default_factory=dict)
    grade: Grade = Grade.DERIVED
    about: FileFacts | None = None  # what is known of the file that cannot load, from which its role follows
    is_only_a_risk: bool = False  # it was seen, but the work went on, or it may not happen where the software is used
    is_opened_later: bool = False  # the file is opened at first use, so an import does not meet the fault
    # The audit fills in the rest: how the file is reached, and which package it belongs to.
    fails: str = ""  # what a user would do to meet the fault, such as "import p.fast"
    user: str = ""  # the audited file that loads `file`, when `file` is a dependency
    package: str = ""  # the package that `file` belongs to
    user_package: str = ""
    owners: tuple[tuple[str, str], ...] = ()  # names and versions of the packages of `file` and `user`
    consequence: str = ""  # a key of knowledge/messages/consequences.toml

    @property
    def row(self) -> Mapping[str, Any]:
        """The row of knowledge/ that gives this fault's effect and messages."""
        if isinstance(self.cause, NotChecked):
            row: Mapping[str, Any] = messages()["not_checked"][self.cause.reason]
            return row
        return cause_row(type(self.cause).__name__)

    @property
    def effect(self) -> Effect:
        effect, mitigation = Effect(self.row["effect"]), self.row.get("only_a_risk_if")
        if mitigation and {**self.cause._asdict(), **self.facts}.get(mitigation):
            return Effect.RISK
        return Effect.FAILS_LATER if self.is_opened_later and effect is Effect.PREVENTS_LOADING else effect

    @property
    def role(self) -> Role:
        return rule_for(self.about).role if self.about else Role.REQUIRED

    def knowing(self, **facts: bool) -> Fault:
        """Returns the fault with more that is known of its file."""
        return replace(self, about=replace(self.about or FileFacts(), **facts))

    def as_the_cause(self) -> Fault:
        """Returns the fault as the cause of a failure that really happened."""
        return replace(self.knowing(broke_a_use=True), grade=Grade.SEEN, is_only_a_risk=False)

    def as_a_risk(self) -> Fault:
        return replace(self, is_only_a_risk=True)

    def severity_on(self, occasion: Occasion) -> str:
        effect = Effect.RISK if self.is_only_a_risk and self.effect in FAILURES else self.effect
        return severity_of(effect, self.grade, self.role, occasion)

    @property
    def is_failure(self) -> bool:
        """Whether the software is known to fail, so that a build would stop unless the fault is waived."""
        return self.severity_on(Occasion.BUILD) == ERROR

    @property
    def prevents_loading(self) -> bool:
        return self.effect is Effect.PREVENTS_LOADING

    @property
    def is_unchecked(self) -> bool:
        return self.effect is Effect.UNCHECKED


class NotChecked(NamedTuple):
    reason: str  # a row of knowledge/messages/not_checked.toml
    what: str


def not_checked(reason: str, what: str = "", file: str = "", **facts: Any) -> Fault:
    """Records that a check gave no answer. The reason's row says whether that counts as unchecked or as skipped."""
    return Fault("not-audited", NotChecked(reason, what), file=file, facts=facts, grade=Grade.SEEN)


class OurBug(NamedTuple):
    exception: str
    activity: str


@contextmanager
def isolating_bugs(path: str, faults: list[Fault]) -> Iterator[None]:
    """Records an exception as a bug of torchhooks, so that one file cannot hide the faults of the others."""
    try:
        yield
    except Exception as error:
        faults.append(our_bug(error, "the audit", path))


def our_bug(error: BaseException, activity: str, path: str = "") -> Fault:
    trace = redacted("".join(traceback.format_exception(type(error), error, error.__traceback__)))
    facts = {"text": redacted(str(error)), "traceback": trace}
    return Fault("internal-error", OurBug(type(error).__name__, activity), file=path, facts=facts, grade=Grade.SEEN)
