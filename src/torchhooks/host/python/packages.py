"""Top-level packages, and what their source says that they import and load."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from ...binary.loader.files import Files, ParseCache
from ..files import read_bytes
from .interpreter import SITE_FOLDER
from .modules import module_files, stem_of
from .source import Import, SourceFacts, facts_from, facts_of

_IMPORT_LINE = re.compile(
    rb"""(?:\bfrom +(?=[\w.]+ +import)|(?:^|[;:]) *import +|import(?:_module|__)\(["'])([\w., ]+)""", re.M
)


class Sources:
    """A cache of parsed files. Parsing is slow, so callers name a word that a file must contain to matter."""

    def __init__(self, parse_cache: ParseCache, python: str | None = None) -> None:
        """`python` is the interpreter that will import the files. It parses those that are too new for ours."""
        self._parse_cache, self._python, self._texts = parse_cache, python, dict[str, bytes]()

    def text(self, path: str) -> bytes:
        return self._texts[path] if path in self._texts else self._texts.setdefault(path, read_bytes(path, 1 << 24))

    def facts(self, path: str) -> SourceFacts:
        text = self.text(path)
        key = (text, self._python)
        return self._parse_cache.parsed(key, 2 * len(text), lambda: facts_of(text) or facts_from(self._python, text))

    def holding(self, paths: Iterable[str], *words: str) -> Iterator[SourceFacts]:
        sought = [os.fsencode(word) for word in words]
        return (self.facts(path) for path in paths if any(word in self.text(path) for word in sought))


class Package:
    def __init__(self, folder: str, sources: Sources) -> None:
        self.folder, self.name, self._sources = folder, os.path.basename(folder), sources

    @cached_property
    def _paths(self) -> list[str]:
        return [os.path.join(parent, name) for parent, _, names in os.walk(self.folder) for name in sorted(names)]

    @cached_property
    def libraries(self) -> list[str]:
        return [path for path in self._paths if ".so" in os.path.basename(path)]

    @cached_property
    def source_files(self) -> list[str]:
        return [path for path in self._paths if path.endswith(".py") and "/tests/" not in path[len(self.folder) :]]

    @cached_property
    def _loaders(self) -> list[SourceFacts]:
        found = self._sources.holding(self.source_files, "DLL", "LoadLibrary", "load_library", "dlopen")
        return [facts for facts in found if facts.loads or facts.loads_globally]

    @property
    def opens_libraries(self) -> bool:
        return bool(self._loaders)

    @property
    def binds_lazily(self) -> bool:
        return any(b"RTLD_LAZY" in self._sources.text(path) for path in self.source_files)

    def has_unparsed_source(self, word: str) -> bool:
        return any(not facts.is_parsed for facts in self._sources.holding(self.source_files, word))

    @property
    def loads_globally(self) -> bool:
        return any(facts.loads_globally for facts in self._loaders)

    def names_library(self, path: str) -> bool:
        """Whether the package opens libraries, and a string in its code names this one."""
        stem = stem_of(path).removeprefix("lib").rstrip("0123456789_")  # a release's number is often computed
        word = re.compile(rf"(?:^|lib|\W){re.escape(stem)}(?![a-zA-Z])")
        found = self._sources.holding(self.source_files if self._loaders else (), stem)
        return any(word.search(text) for facts in found for text in facts.strings if " " not in text)

    def has_string(self, name: str) -> bool:
        """Whether a string in the package's code holds this file name."""
        found = self._sources.holding(self.source_files, name)
        return any(name in text for facts in found for text in facts.strings)

    def may_open(self, path: str) -> bool:
        """Whether the package names this library, or lists directories and so may open any that it finds."""
        return any(facts.lists_files for facts in self._loaders) or self.names_library(path)

    def imports_holding(self, word: str) -> Iterator[tuple[str, Import]]:
        """Yields the import statements that contain the word, each with its file."""
        for path in self.source_files:
            for facts in self._sources.holding([path], word):
                yield from (
                    (path, statement)
                    for statement in facts.imports
                    if word in (*statement.module.split("."), *statement.names)
                )

    @cached_property
    def words_after_import(self) -> set[str]:
        """Every word that might name a package that this one imports, found without parsing."""
        texts = map(self._sources.text, self.source_files)
        lines = (line for text in texts for line in _IMPORT_LINE.findall(text))
        return {word.decode() for line in lines for word in re.findall(rb"(?<![\w.])\w+", line)}

    def imports_top_level(self, name: str) -> bool:
        return any(statement.module.partition(".")[0] == name for _, statement in self.imports_holding(name))


class Packages:
    def __init__(self, files: Files, python: str | None = None) -> None:
        self.files, self.sources = files, Sources(files.parse_cache, python)
        self._packages: dict[str, Package] = {}
        self._modules: dict[tuple[tuple[str, ...], str], list[str]] = {}

    def at(self, folder: str) -> Package:
        return self._packages.get(folder) or self._packages.setdefault(folder, Package(folder, self.sources))

    def module_files(self, folders: Sequence[str], name: str) -> list[str]:
        key = (tuple(folders), name)
        if key not in self._modules:
            self._modules[key] = module_files(self.files, folders, name)
        return self._modules[key]

    def is_regular(self, folder: str) -> bool:
        """Whether the directory is a regular package, as opposed to a namespace package."""
        return any(name.startswith("__init__.") and name[-1] != "i" for name in self.files.names(folder) or ())

    def holding(self, path: str) -> Package | None:
        site = SITE_FOLDER.match(path)
        if site:
            top, separator, _ = path[site.end() + 1 :].partition("/")
            return self.at(f"{site[0]}/{top}") if separator else None
        outermost, folder = None, os.path.dirname(path)
        for _ in range(folder.count("/")):
            if "__init__.py" in (self.files.names(folder) or ()):
                outermost = folder
            elif outermost:
                break
            folder = os.path.dirname(folder)
        return self.at(outermost) if outermost else None

    def import_folder(self, path: str) -> str:
        """Returns the entry of sys.path from which the file would be imported."""
        if site := SITE_FOLDER.match(path):
            return site[0]
        package = self.holding(path)
        return os.path.dirname(package.folder if package else path)

    def import_name(self, path: str) -> str:
        """Returns the outermost regular package around the file, such as google.protobuf, or an empty string."""
        home = self.import_folder(path)
        parts = os.path.relpath(os.path.dirname(path), home).split("/")
        for depth, part in enumerate(parts, start=1):
            if not part.isidentifier():
                break
            if self.is_regular("/".join([home, *parts[:depth]])):
                return ".".join(parts[:depth])
        return ""

    def imported_by(self, package: Package, path: Sequence[str]) -> list[Package]:
        """Returns the packages that this one may import, directly or not, except torch and the standard library."""
        listed = (
            (folder, self.files.names(folder) or ())
            for folder in dict.fromkeys([os.path.dirname(package.folder), *path])
        )
        homes = [(entry, names) for entry, names in listed if "os.py" not in names]
        found = {package.folder: package}
        for importer in (queue := [package]):
            for name in sorted(importer.words_after_import - {"torch"}):
                # auditwheel puts a package's libraries beside it.
                for folder in (
                    f"{entry}/{part}" for entry, names in homes for part in (name, f"{name}.libs") if part in names
                ):
                    if folder not in found and folder != f"{package.folder}.libs":
                        queue.append(found.setdefault(folder, self.at(folder)))
        return queue[1:]
