"""Decides whether the software needs a file, from what is known of that file. No other code decides a role."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .severity import Role


@dataclass(frozen=True)
class FileFacts:
    # Where the file comes from.
    is_named: bool = False  # by the user, or as what its module offers
    is_from_source: bool = False  # as opposed to a prebuilt wheel
    is_in_a_build: bool = False
    is_compiled_here: bool = False  # by the build that is running
    is_a_dependency: bool = False  # of the build that is running
    # What its binaries and its metadata say.
    is_damaged: bool = False  # unreadable, gone, or cut off from a library of its own wheel
    is_spare: bool = False  # another build of it serves this installation
    is_stray: bool = False  # a wheel's test program or plugin, which its package neither runs nor opens
    may_be_a_plugin: bool = False  # no program or module loads it, or it is a program inside a Python package
    needs_outside_library: bool = False  # all that it lacks belongs to a library that the installation does not bring
    is_entry_point: bool = False
    links_torch: bool = False
    # What its package's source says.
    is_imported_at_once: bool = False  # by a plain statement at the top level
    is_guarded: bool = False
    is_conditional: bool = False  # imported only in a function, or under an `if`
    # What really happened.
    broke_a_use: bool = False
    was_refused: bool = False  # the trial could not load it
    was_survived: bool = False  # the package's import tried it, or guards it, and went on
    is_only_binary: bool = False  # no other binary of its package loads
    is_what_users_import: bool = False  # the package's top level loads no binary, and this one is public


class Rule(NamedTuple):
    fits: Callable[[FileFacts], bool]
    role: Role
    reason: str


# The first rule that fits decides.
RULES = (
    Rule(lambda file: file.broke_a_use, Role.REQUIRED, "an import or a use really failed because of it"),
    Rule(lambda file: file.is_named, Role.REQUIRED, "it was named"),
    Rule(lambda file: file.is_damaged and not file.is_a_dependency, Role.REQUIRED, "it is damaged"),
    Rule(lambda file: file.is_spare, Role.OPTIONAL, "another build of it serves this installation"),
    Rule(lambda file: file.is_stray, Role.OPTIONAL, "it is an extra of a wheel, which its package does not use"),
    Rule(lambda file: file.is_imported_at_once, Role.REQUIRED, "importing its package loads it"),
    Rule(
        lambda file: file.is_compiled_here and (file.is_only_binary or not file.was_survived),
        Role.REQUIRED,
        "this build compiled it",
    ),
    Rule(lambda file: file.is_guarded, Role.UNKNOWN, "its package loads it only under a guard"),
    Rule(
        lambda file: file.was_survived and not (file.links_torch and file.is_only_binary),
        Role.UNKNOWN,
        "its package's import tries it, and goes on without it",
    ),
    Rule(lambda file: file.is_in_a_build, Role.UNKNOWN, "this build did not compile it"),
    Rule(lambda file: file.is_what_users_import, Role.REQUIRED, "it is what users of its package import"),
    Rule(
        lambda file: file.is_conditional and not (file.is_from_source and file.was_refused),
        Role.UNKNOWN,
        "its package imports it only in a function or under a condition",
    ),
    Rule(lambda file: file.is_entry_point, Role.REQUIRED, "an entry point names it"),
    Rule(
        lambda file: file.needs_outside_library and (file.may_be_a_plugin or not file.is_from_source),
        Role.UNKNOWN,
        "it may be an optional part, for a library that the installation does not bring",
    ),
    Rule(lambda file: file.is_from_source, Role.REQUIRED, "it was built and installed to be used"),
    Rule(lambda file: file.links_torch, Role.REQUIRED, "it holds operators for torch"),
    Rule(lambda file: True, Role.UNKNOWN, "nothing shows whether the software uses it"),
)


def rule_for(file: FileFacts) -> Rule:
    return next(rule for rule in RULES if rule.fits(file))
