"""Decides how severe a fault is. No other code does, and no other code changes the answer."""

from enum import Enum

ERROR, WARNING, NOTE, SKIPPED, WAIVED = "error", "warning", "note", "skipped", "waived"


class Effect(Enum):
    """What a fault does. Its row in knowledge/checks.toml or knowledge/messages/ says which."""

    PREVENTS_LOADING = "prevents-loading"  # so a real load confirms the fault or clears it
    FAILS_LATER = "fails-later"  # in the build, in use, or on another node
    RISK = "risk"
    HARMLESS = "harmless"  # worth a note, since nobody needs to act on it
    UNCHECKED = "unchecked"  # torchhooks tried to look and could not
    SKIPPED = "skipped"  # what the check needs is not available on this node


FAILURES = (Effect.PREVENTS_LOADING, Effect.FAILS_LATER)


class Grade(Enum):
    """How a fault is known, strongest first."""

    SEEN = "seen"  # the real loader, linker, compiler or import failed
    DERIVED = "derived"  # from facts in binaries, under rules that are tested against the real tool
    GUESSED = "guessed"  # from Python, shell or CMake text, or from a table


class Role(Enum):
    """Whether the software needs the faulty file. roles.py decides that."""

    REQUIRED = "required"
    UNKNOWN = "unknown"  # the software may do without the file
    OPTIONAL = "optional"


class Occasion(Enum):
    BUILD = "a build"
    BUILD_THAT_GOES_ON = "a build that must not be stopped"
    COMMAND = "a command that someone ran to get an answer"


def severity_of(effect: Effect, grade: Grade, role: Role, occasion: Occasion) -> str:
    if effect is Effect.SKIPPED:
        return SKIPPED
    if effect is Effect.UNCHECKED:  # a build that may be sound goes on, but a question must not get "yes"
        return ERROR if occasion is Occasion.COMMAND else WARNING
    if role is Role.OPTIONAL or effect is Effect.HARMLESS:
        return NOTE
    if effect is Effect.RISK or grade is Grade.GUESSED or role is Role.UNKNOWN:
        return WARNING
    return WARNING if occasion is Occasion.BUILD_THAT_GOES_ON else ERROR
