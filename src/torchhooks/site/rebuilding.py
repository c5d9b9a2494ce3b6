"""Writes the commands that rebuild modules."""

from __future__ import annotations

import glob
import itertools
import os
import shlex
from collections.abc import Iterable, Sequence

from .module import Module

SPACK = "spack install --overwrite --yes-to-all --no-cache"
_EASYBUILD = "eb --rebuild --robot"
_COPIES = "torchhooks-rebuild"
_PLAIN = frozenset(range(32, 127)) - frozenset(b"\\'")


def recipe_in(roots: Sequence[str]) -> tuple[str, str] | None:
    """Returns the command that rebuilds the installation in these directories, and its argument."""
    for root in roots:
        for easyconfig in sorted(glob.glob(f"{glob.escape(root)}/easybuild/*.eb")):
            return _EASYBUILD, easyconfig
        if os.path.isfile(f"{root}/.spack/spec.json"):
            return SPACK, "/" + root.rpartition("-")[2]
    return None


def commands_for(modules: Sequence[Module], partitions: Sequence[str] = ()) -> list[str]:
    """Returns the commands. One for a module that only some of the partitions have is a comment that names them."""

    def manner(module: Module) -> tuple[str, str]:
        is_everywhere = len(module.partitions) in (0, len(partitions))
        return module.recipe[0] if module.recipe else "", "" if is_everywhere else ", ".join(module.partitions)

    commands = []
    for (command, where), run in itertools.groupby(modules, manner):
        alike = list(run)
        arguments = [module.recipe[1] for module in alike if module.recipe]
        if not command:
            commands.append(f"# by hand: {ascii(', '.join(module.name for module in alike))[1:-1]}")
            continue
        line = _with_easybuild(arguments) if command == _EASYBUILD else f"{command} {_joined(arguments)}"
        # Anywhere else, it would rebuild the module of another tree.
        commands.append(f"# in a job on {ascii(where)[1:-1]}: {line}" if where else line)
    return commands


def _with_easybuild(easyconfigs: Sequence[str]) -> str:
    """`eb --rebuild` empties the prefix, so it gets a copy of each easyconfig and its patches."""
    copies = {path: _copy_of(path) for path in easyconfigs}
    steps = [_joined(["mkdir", "-p", *map(os.path.dirname, copies.values())])]
    steps += [_copying(os.path.dirname(path), os.path.dirname(copy)) for path, copy in copies.items()]
    # With && between them, eb never runs unless every copy has been made.
    return " && ".join([*steps, f"{_EASYBUILD} {_joined(copies.values())}"])


def _joined(words: Iterable[str]) -> str:
    """Quotes for the shell. A word that cannot be printed as it is gets bash's escapes, which can."""

    def escaped(word: str) -> str:
        return "$'" + "".join(chr(byte) if byte in _PLAIN else f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"

    return " ".join(shlex.quote(word) if word.isprintable() else escaped(word) for word in words)


def _copy_of(easyconfig: str) -> str:
    name = os.path.basename(easyconfig)
    return f"./{_COPIES}/{name.removesuffix('.eb')}/{name}"


def _copying(archive: str, folder: str) -> str:
    return _joined(["cp", "-RL", "--no-preserve=mode", f"{archive}/.", folder])
