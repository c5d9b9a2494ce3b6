"""The changes to a failed command that its errors suggest, and the remedy that makes them in a recipe."""

from __future__ import annotations

import glob
import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from ...auditing.installation.catalog import Catalog
from ...auditing.installation.families import link_name
from ...binary.elf.symbols import Reference
from ...binary.loader.files import Files
from ...findings.remedy import AddFlags, EditBuildFiles, Recompile, Remedy, ReplaceFlag, Together
from ...findings.wording.recipe_code import sed_command
from ...gpu.sources import build_files
from ...host.files import read_text
from ..running_build import RunningBuild
from .failures import REFUSED_FLAG, Failure

_AS_AN_ERROR = re.compile(r"error: .*\[(?:-Werror[=,](?:-W)?|-W(?!error))([\w+-]+)=?\]")
_SUGGESTED_HEADER = re.compile(
    r"(?:is defined in header|include the header|#include) \W?<([\w./]+)>.*(?:\?|explicitly|fix)"
    r"|is defined in header \W<([\w./]+)>"
)
_UNDECLARED = re.compile(r"error: .*?(?:\b(u?int\d+_t|uintptr_t)|(numeric_limits)|(runtime_error|logic_error))\b")
_HEADERS_OF_UNDECLARED = ("cstdint", "limits", "stdexcept")
_ALSO_IN_C = ("cstdint", "cstddef", "cstdio", "cstdlib", "cstring", "climits", "cassert", "cerrno")
_ABSENT_HEADER = re.compile(r"fatal error: (?:'([^']+)' file not found|(\S+): No such file)")
_ABSENT_LIBRARY = re.compile(r"(?:cannot find|unable to find library) -l([\w.+-]+)")
_UNDEFINED = re.compile(r"undefined (?:reference to (?:symbol )?[`']|symbol: )([\w.$]+)")
_STANDARDS = {"c++": ("11", "14", "17", "20"), "c": ("99", "11", "17")}
_REMOVED_FEATURE = re.compile(r"does not allow|removed in|auto_ptr|random_shuffle|unary_function|keyword")
_SYSTEM_PREFIXES = ("/usr/local", "/usr")
_HARMLESS_FLAG = "-DREMOVED_FLAG"
_PASS_FLAGS_ON = ("-Xcompiler", "--compiler-options", "-Xclang", "-Xarch_host")
_FLAG_VARIABLES = ("CXXFLAGS", "CFLAGS", "CPPFLAGS", "CUDAFLAGS", "LDFLAGS")


class Change(NamedTuple):
    """Flags that go in front, where those from a recipe's variables stand, or else in the place of a removed one."""

    added: tuple[str, ...] = ()
    removed: str = ""

    def __str__(self) -> str:
        return f"without {self.removed}" if self.only_removes else f"with {shlex.join(self.added)}"

    @property
    def only_removes(self) -> bool:
        return self.added in ((), (_HARMLESS_FLAG,))


def _standing_alone(flag: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w+-]){re.escape(flag)}(?![\w=+.-])")


def changed(failure: Failure, change: Change) -> Failure:
    words = failure.command.words
    if change.added == (_HARMLESS_FLAG,):
        words = tuple(_standing_alone(change.removed).sub(_HARMLESS_FLAG, word) for word in words)
    elif change.removed:
        words = tuple(new for word in words for new in (change.added if word == change.removed else [word]))
    else:
        front = next(index for index, word in enumerate(words) if word.startswith("-"))
        words = (*words[:front], *change.added, *words[front:])
    return failure._replace(command=failure.command._replace(words=words))


class Surroundings:
    """The build around one failed command: where its flags come from, and what else is on the machine."""

    def __init__(self, running: RunningBuild, failure: Failure) -> None:
        self.running, self.failure = running, failure
        self.is_nvcc = any(os.path.basename(word) == "nvcc" for word in failure.command.words[:3])

    @cached_property
    def prefixes(self) -> list[str]:
        """The dependencies, the system, and then whatever else EasyBuild has installed beside them."""
        build = self.running.build
        trees = dict.fromkeys(os.path.dirname(os.path.dirname(prefix)) for prefix in build.prefixes)
        beside = (sorted(glob.glob(f"{glob.escape(tree)}/*/*/easybuild"), reverse=True) for tree in trees)
        others = map(os.path.dirname, itertools.chain.from_iterable(beside))
        return list(dict.fromkeys([*build.prefixes, *_SYSTEM_PREFIXES, *others]))

    def folders_with_header(self, name: str) -> Iterator[str]:
        for pattern in ("include", "include/*"):
            for prefix in self.prefixes:
                for path in sorted(glob.glob(f"{glob.escape(prefix)}/{pattern}/{glob.escape(name)}")):
                    yield path[: -len(name) - 1]

    def library_folders(self, with_others: bool) -> list[str]:
        return Catalog(
            Files(), self.prefixes if with_others else [*self.running.build.prefixes, *_SYSTEM_PREFIXES]
        ).near_folders

    def remedy_for(self, changes: Sequence[Change]) -> Remedy:
        added = tuple(flag for change in changes if not change.removed for flag in change.added)
        remedies: list[Remedy] = [AddFlags(self._variables, added)] if added else []
        remedies += [self._replacing(change) for change in changes if change.removed]
        return remedies[0] if len(remedies) == 1 else Together(tuple(remedies))

    @property
    def _variables(self) -> tuple[str, ...]:
        command = self.failure.command
        if "-c" not in command.words and not (self.is_nvcc and command.source):
            return ("LDFLAGS",)
        if self.is_nvcc:
            return ("NVCC_PREPEND_FLAGS",)
        if command.source.endswith(".c"):
            return ("CFLAGS",)
        # setuptools before 72, and torch in any case, give CFLAGS to C++.
        return ("CXXFLAGS",) if "/CMakeFiles/" in command.output else ("CFLAGS", "CXXFLAGS")

    def _replacing(self, change: Change) -> Remedy:
        old, new = change.removed, " ".join(change.added)
        for name in _FLAG_VARIABLES:
            if _standing_alone(old).search(self.failure.environment.get(name, "")):
                return ReplaceFlag(old, new, name)
        stands_alone, source = _standing_alone(old), self.running.build.source
        for top in [source] if source else self.running.project_sources():
            files = [path for path in build_files(top) if stands_alone.search(read_text(path))]
            if files:
                paths = tuple(os.path.relpath(path, top) for path in files)
                if not new and any(_is_a_whole_string(old, path) for path in files):
                    new = _HARMLESS_FLAG
                return EditBuildFiles(paths, old, new, sed_command(paths, old, new, shlex.quote(top)))
        is_newer = "++" in old and new[-2:] > old[-2:]
        return Recompile(f"-std=c++{new[-2:]}") if old.startswith("-std=") and is_newer else ReplaceFlag(old, new)


def _is_a_whole_string(flag: str, path: str) -> bool:
    """Whether taking the flag out would leave an empty argument, which a compiler takes for a file. CMake drops it."""
    is_cmake = path.endswith((".cmake", "/CMakeLists.txt"))
    return not is_cmake and bool(re.search(rf"""(["']){re.escape(flag)}\1""", read_text(path)))


def changes_for(
    failure: Failure, surroundings: Surroundings, run: Callable[[Failure], tuple[int | None, str]]
) -> Iterator[Change]:
    """Yields the changes that may help, the most likely first."""
    if failure.refuses_a_flag:
        yield from _without_the_refused_flag(failure)
    elif header := _ABSENT_HEADER.search(failure.said):
        for folder in itertools.islice(surroundings.folders_with_header(header[1] or header[2]), 3):
            yield Change((f"-I{folder}",))
    elif "-c" in failure.command.words:
        yield from _with_warnings_allowed(failure)
        yield from _with_headers(failure)
        yield from _with_another_standard(failure)
    else:
        yield from _with_libraries(failure, surroundings, run)


def _without_the_refused_flag(failure: Failure) -> Iterator[Change]:
    refused = REFUSED_FLAG.search(failure.said)
    flag, value = (refused["flag"] or "", refused["value"]) if refused else ("", "")
    for before, word in zip(failure.command.words, failure.command.words[1:]):
        option, _, rest = word.partition("=")
        passed_on = word if before in _PASS_FLAGS_ON else rest if option in _PASS_FLAGS_ON else ""
        for one in re.split("[, ]", passed_on) if passed_on else [word]:
            if one == flag or (flag.endswith("=") and one.startswith(flag)) or (value and one.endswith(f"={value}")):
                # Left with nothing, such an option would take the next word.
                yield Change((_HARMLESS_FLAG,) if passed_on else (), one)
                return


def _with_warnings_allowed(failure: Failure) -> Iterator[Change]:
    names = list(dict.fromkeys(_AS_AN_ERROR.findall(failure.said)))
    if named := [name for name in names if f"-Werror={name}" in failure.command.words]:
        yield Change((f"-Wno-error={named[0]}",), f"-Werror={named[0]}")  # a later flag would undo one in front
    elif names:
        yield Change(tuple(f"-Wno-error={name}" for name in names))
    if "[-fpermissive]" in failure.said:
        yield Change(("-fpermissive",))


def _with_headers(failure: Failure) -> Iterator[Change]:
    names = [first or second for first, second in _SUGGESTED_HEADER.findall(failure.said)]
    if not names and (undeclared := _UNDECLARED.search(failure.said)):
        names = [header for header, found in zip(_HEADERS_OF_UNDECLARED, undeclared.groups()) if found]
    names = list(dict.fromkeys(names))
    # The flag may reach the package's C sources too, so a header that C has comes first.
    for_c = [f"{name[1:]}.h" if name in _ALSO_IN_C else name for name in names]
    for headers in dict.fromkeys([tuple(for_c), tuple(names)]) if names else ():
        yield Change(tuple(word for name in headers for word in ("-include", name)))


def _with_another_standard(failure: Failure) -> Iterator[Change]:
    words, is_c = failure.command.words, failure.command.source.endswith(".c")
    old = next((word for word in reversed(words) if word.startswith("-std=")), "")
    stem, year = (old[:-2], old[-2:].replace("1z", "17")) if old else ("-std=gnu" if is_c else "-std=gnu++", "")
    years = _STANDARDS["c" if is_c else "c++"]
    if is_c:
        others = [] if old else ["17"]  # C23 is GCC 15's default, and refuses much old code
    elif _REMOVED_FEATURE.search(failure.said):
        others = [other for other in ("17", "14") if other < (year or "20")]
    else:
        others = [other for other in years[2:] if year in ("98", "03", "0x") or other > year]
    for other in others:
        yield Change((stem + other,), old)


def _with_libraries(
    failure: Failure, surroundings: Surroundings, run: Callable[[Failure], tuple[int | None, str]]
) -> Iterator[Change]:
    if absent := _ABSENT_LIBRARY.search(failure.said):
        for folder in surroundings.library_folders(with_others=True):
            if any(os.path.exists(f"{folder}/lib{absent[1]}{suffix}") for suffix in (".so", ".a")):
                yield Change((f"-L{folder}", f"-Wl,-rpath,{folder}"))
    elif "undefined " in failure.said:
        mangled = run(changed(failure, Change(("-Wl,--no-demangle",))))[1]
        references = [Reference(name.encode()) for name in dict.fromkeys(_UNDEFINED.findall(mangled))]
        catalog = Catalog(Files(), ())
        libraries = catalog.libraries_in(surroundings.library_folders(with_others=False))
        if found := catalog.providers(references, [path for path in libraries if path.endswith((".so", ".a"))], None):
            yield Change(tuple(_link_flags(list(found))))


def _link_flags(paths: Sequence[str]) -> Iterator[str]:
    """Flags from the environment come before the objects, where a linker would drop the libraries as unneeded."""
    yield from (
        f"-L{folder}" for folder in dict.fromkeys(map(os.path.dirname, paths)) if not folder.startswith("/usr/lib")
    )
    yield "-Wl,--push-state,--no-as-needed,--whole-archive"
    yield from (f"-l{link_name(path)}" for path in paths)
    yield "-Wl,--pop-state"
