"""Writes the commands that rebuild modules."""

from __future__ import annotations

import glob
import itertools
import os
import shlex
from collections.abc import Sequence

from .module import Module

SPACK = "spack install --overwrite --yes-to-all --no-cache"
_EASYBUILD = "eb --rebuild --robot"
_COPIES = "torchhooks-rebuild"


def recipe_in(roots: Sequence[str]) -> tuple[str, str] | None:
    """Returns the command that rebuilds the installation in these directories, and its argument."""
    for root in roots:
        for easyconfig in sorted(glob.glob(f"{glob.escape(root)}/easybuild/*.eb")):
            return _EASYBUILD, easyconfig
        if os.path.isfile(f"{root}/.spack/spec.json"):
            return SPACK, "/" + root.rpartition("-")[2]
    return None


def commands_for(modules: Sequence[Module]) -> list[str]:
    """Returns the commands. `eb --rebuild` empties the prefix, so it gets a copy of the easyconfig and patches."""
    commands = []
    for command, run in itertools.groupby(modules, lambda module: module.recipe and module.recipe[0]):
        alike = list(run)
        arguments = [module.recipe[1] for module in alike if module.recipe]
        if command == _EASYBUILD:
            copies = {path: _copy_of(path) for path in arguments}
            # With && between them, eb never runs unless every copy has been made.
            steps = [shlex.join(["mkdir", "-p", *map(os.path.dirname, copies.values())])]
            steps += [_copying(os.path.dirname(path), os.path.dirname(copy)) for path, copy in copies.items()]
            commands.append(" && ".join([*steps, f"{command} {shlex.join(copies.values())}"]))
        elif command:
            commands.append(f"{command} {shlex.join(arguments)}")
        else:
            commands.append(f"# by hand: {ascii(', '.join(module.name for module in alike))[1:-1]}")
    return commands


def _copy_of(easyconfig: str) -> str:
    name = os.path.basename(easyconfig)
    return f"./{_COPIES}/{name.removesuffix('.eb')}/{name}"


def _copying(archive: str, folder: str) -> str:
    return shlex.join(["cp", "-RL", "--no-preserve=mode", f"{archive}/.", folder])
