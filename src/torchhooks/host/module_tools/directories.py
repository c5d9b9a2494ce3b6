"""Lists the module files in one directory of MODULEPATH.

The directory is walked, because `avail` leaves out what cannot be read, and one module that hangs stops `spider`.
"""

import os
import re
from collections.abc import Iterator

from ..files import read_text

_SETTINGS = re.compile(r"\.(version(\..*)?|modulerc(\.lua)?|modulecache)")
_WORD = re.compile(r"\w[\w.+/@-]*")
_LOADS = re.compile(r"^[^#\n-]*?(?:depends.on|load|prereq|module add)\w*[ \t(]+(.*)", re.M)
_REQUIRES = re.compile(r"^[^#\n-]*?prereq([_-]any)?[ \t(]+(.*)", re.M)
# A file that runs another may extend the path through it.
_EXTENDS_THE_PATH = re.compile(r"MODULEPATH|module\s+use\b|^\s*source\s|dofile|require\s*\(", re.M)
_LOOKS_AT_OTHERS = re.compile(r"is-?loaded|getenv|env\(")
_LEFT_BY_TOOLS = re.compile(r"(.*(~|,v|\.sw[a-p]|\.bak_\d.*)|\.?#.*|\.(git|svn|hg|lua|DS_Store)|CVS|RCS|SCCS)")


class ModuleFolder:
    def __init__(self, top: str, reads_lua: bool) -> None:
        self.top, self._reads_lua = top, reads_lua
        self.modules: dict[str, str] = {}  # name -> file
        self.unreadable: dict[str, str] = {}  # directory -> reason
        self._by_word: dict[str, list[str]] = {}
        for path in self._files(top, frozenset()):
            self._take(path)

    def meant_by(self, word: str) -> list[str]:
        """Returns the module files that a name may stand for: GCC, GCC/12 and GCC/12.3.0 may all mean GCC/12.3.0."""
        return self._by_word.get(word, [])

    def _files(self, folder: str, above: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in above:
            return
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
                self.unreadable[folder] = (error.strerror or "").lower()
            return
        for entry in entries:
            if not _LEFT_BY_TOOLS.fullmatch(entry.name):
                yield from self._files(entry.path, above | {real}) if os.path.isdir(entry.path) else [entry.path]

    def _take(self, path: str) -> None:
        name = path[len(self.top) :].lstrip("/").removesuffix(".lua")
        if _SETTINGS.fullmatch(os.path.basename(path)):
            return
        is_a_marker = os.path.islink(path) or (self._reads_lua and not path.endswith(".lua"))
        if os.path.basename(name) == "default" and is_a_marker:  # it only tells which version is the default
            return
        if self._reads_lua and "/__" in f"/{name}":  # Lmod ignores these
            return
        if self._reads_lua if path.endswith(".lua") else _may_be_tcl(path):
            self.modules[name] = path  # Lua sorts last, and Lmod prefers it
            for end in re.finditer(r"[/.-]|$", name):
                self._by_word.setdefault(name[: end.start()], []).append(path)


def may_extend_the_path(file: str) -> bool:
    return bool(_EXTENDS_THE_PATH.search(read_text(file)))


def may_depend_on_others(file: str) -> bool:
    return bool(_LOOKS_AT_OTHERS.search(read_text(file)))


def prerequisites_of(file: str) -> list[str]:
    """Returns the modules that must be loaded first. Where any one of several would do, it is the first."""
    lines = _REQUIRES.findall(read_text(file))
    return [word for any_of, line in lines for word in _WORD.findall(line)[: 1 if any_of else None]]


def names_loaded_by(file: str) -> list[str]:
    """Returns the words on those lines of a module file that load or require another module."""
    return [word for line in _LOADS.findall(read_text(file)) for word in _WORD.findall(line)]


def _may_be_tcl(path: str) -> bool:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(8) == b"#%Module"
    except OSError:
        return True  # the tool will refuse it, and that is reported
