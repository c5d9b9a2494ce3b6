"""Finds where a project's build files hard-code GPU architectures. This is a guess, so it never stops a build."""

import os
import re
from collections.abc import Collection

from ..host.files import is_within, read_text
from .sources import build_files

OWN_LIST = re.compile(r"arch[= \"',]+(compute|sm)_\d|CUDA_ARCH(ITECTURES|_LIST)\W+\d|(?i:arch\w*|targets?)\W+gfx\d")
_NAMES_GPUS = re.compile(r"(sm|compute)_\d|gencode|arch|capabilit", re.I)
_NUMBER = re.compile(r"(?<![\d.])(\d\d?)\.?(\d)(?![\d.])")
_MOST_PLACES = 3


def numbers_in(text: str) -> set[int]:
    """Returns the capabilities that a text may name, as 80 for 8.0 or sm_80."""
    return {int(major + minor) for major, minor in _NUMBER.findall(text)}


def own_lists(root: str, built: Collection[int] = ()) -> list[str]:
    """Returns `file:line` for the lines that name GPUs, or that name the `built` capabilities, best match first."""
    paths, found = build_files(root), []
    projects = [os.path.dirname(path) for path in paths if path.endswith("/setup.py")]
    # A setup.py below another is a project of its own, which this build does not run.
    others = [folder for folder in projects if any(is_within(folder, top) for top in projects if top != folder)]
    for path in (path for path in paths if not any(is_within(path, other) for other in others)):
        lines = [line.partition("#")[0] for line in read_text(path).split("\n")]
        for at, line in enumerate(lines):
            named = numbers_in(line).intersection(built)
            # A list may start on the line after its name.
            opening = lines[at - 1] if at and lines[at - 1].rstrip().endswith(("(", "[", "ARCHITECTURES")) else ""
            if (named and _NAMES_GPUS.search(opening + line)) if built else OWN_LIST.search(line):
                found.append((-len(named), path.count("/"), os.path.relpath(path, root), at + 1))
    return [f"{path}:{number}" for _, _, path, number in sorted(found)[:_MOST_PLACES]]
