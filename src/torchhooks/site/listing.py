"""Lists the modules of Lmod or Environment Modules, flat or hierarchical, and loads each to learn its environment."""

import glob
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from ..errors import UsageError
from ..host.files import read_bytes
from ..host.module_tools.directories import (
    ModuleFolder,
    may_depend_on_others,
    may_extend_the_path,
    names_loaded_by,
    prerequisites_of,
)
from ..host.module_tools.loading import Chain, Loader
from ..host.module_tools.tool import Answer, ModuleTool, entries
from .module import Module, Options, Progress, Refusal, for_the_audit
from .own_directories import Mention, mentions, own_folders
from .rebuilding import recipe_in

_BOOKKEEPING = ("_ModuleTable", "__LMOD_", "__MODULES_")
_BOILERPLATE = re.compile(r"Lmod has detected the following error:|(Please check the |While processing the).*")
_FORBIDDEN = re.compile(r"(?i)access to (module )?\S+ is denied|is forbidden|do not have permission to (load|access)")
_NEEDS_A_VARIANT = re.compile(r"No value specified for variant '([^']+)'(?:\s+Allowed values are: (\S+))?")
_FULL_DISK = re.compile("(?i)No space left on device|Disk quota exceeded")
_LONGEST_COMPLAINT = 400
_MOST_TRIES, _MOST_PAIRS = 5, 2000


class ListedModule(NamedTuple):
    chain: Chain  # the modules that lead to it in a hierarchy, then the module itself
    file: str

    @property
    def name(self) -> str:
        return self.chain[-1]


class Loaded(NamedTuple):
    environment: Mapping[str, str]
    mentions: frozenset[Mention] = frozenset()
    files: tuple[str, ...] = ()  # the files of all modules that are now loaded
    folders: tuple[str, ...] = ()  # its MODULEPATH
    complaint: str = ""  # the tool's message, if it refused the load
    timed_out: bool = False
    is_withheld: bool = False  # the site forbids or hides the module on purpose


class Listing:
    def __init__(self, environment: Mapping[str, str], options: Options, jobs: int, progress: Progress) -> None:
        tool = ModuleTool.find(environment)
        if tool is None or not os.access(tool.command, os.X_OK):
            raise UsageError("no module tool is set up: LMOD_CMD or MODULES_CMD must name Lmod or Environment Modules")
        self.options, self.progress = options, progress
        self.base = {**environment, "PYTHONNOUSERSITE": "1"}
        if self.base.get("LOADEDMODULES"):  # sticky modules survive the purge, as they do for users
            self.base = tool.ask(["purge"], self.base, options.settings.trial_seconds).applied_to(self.base)
        self.folder = cache(lambda top: ModuleFolder(top, tool.is_lmod))
        self.loader = Loader(tool, self.base, jobs, options.settings.trial_seconds)
        self.modules: dict[str, ListedModule] = {}  # by file
        self.loaded: dict[ListedModule, Loaded] = {}
        self._by_chain: dict[Chain, Loaded] = {}
        self.unlisted: dict[str, str] = {}  # directory -> reason
        self.unmatched: list[str] = []  # the globs that select nothing
        self._in_the_base, self._shared = frozenset(mentions(self.base)), dict[Mention, Mention]()

    def selected_modules(self, globs: Sequence[str], must_match: bool = True) -> list[Module]:
        try:
            self._discover()
            selected = self._selected(globs)
            if must_match and self.unmatched:
                raise UsageError(f"no module matches {self.unmatched[0]}")
            needed, added = dict(selected), list(selected)
            while added:
                self._load(added)
                added = list({need: None for user in added for need in self._needs(user) if need not in needed})
                needed.update(dict.fromkeys(added))
        finally:
            self.loader.close()
        listed = self.modules.values()
        repeats = Counter(module.name for module in listed)
        names = {module: module.name if repeats[module.name] == 1 else " ".join(module.chain) for module in listed}
        modules = [self._as_module(module, names, module in selected) for module in needed]
        for folder, reason in self.unlisted.items():
            modules.append(Module(f"{folder}/*", unchecked_because=f"their directory cannot be listed: {reason}"))
        return sorted(modules, key=lambda module: module.name)

    def _discover(self) -> None:
        """Walks the hierarchy by level. A directory is reached through the module that loads the fewest others."""
        level: dict[str, Chain] = dict.fromkeys(map(os.path.abspath, entries(self.base, "MODULEPATH")), ())
        seen, taken = set(level), set[Chain]()
        while level:
            found = [module for top, chain in level.items() for module in self._modules_in(top, chain, taken)]
            gateways = [module for module in found if may_extend_the_path(module.file)]
            self._load(gateways)
            level = {}
            for gateway in sorted(gateways, key=lambda module: len(self.loaded[module].files)):
                level.update((top, gateway.chain) for top in self.loaded[gateway].folders if top not in seen)
                seen.update(level)
            for chain, answer in self.loader.load_all(_pairs(gateways)):
                opened = map(os.path.abspath, entries(answer.applied_to(self.base), "MODULEPATH"))
                level.update((top, chain) for top in opened if top not in seen)
                seen.update(level)

    def _modules_in(self, top: str, chain: Chain, taken: set[Chain]) -> Iterator[ListedModule]:
        folder = self.folder(top)
        self.unlisted.update(folder.unreadable)
        for name, file in folder.modules.items():
            if (*chain, name) not in taken:  # otherwise a module earlier on the path hides this one
                taken.add((*chain, name))
                yield self.modules.setdefault(file, ListedModule((*chain, name), file))

    def _selected(self, globs: Sequence[str]) -> dict[ListedModule, None]:
        if not (self.modules or self.unlisted):
            raise UsageError(f"there is no module on MODULEPATH ({self.base.get('MODULEPATH') or 'it is not set'})")
        selected: dict[ListedModule, None] = {}
        for pattern in globs or ["*"]:
            patterns = (glob.escape(pattern), pattern, pattern.rstrip("/") + "/*")
            found = [one for one in self.modules.values() if any(fnmatchcase(one.name, form) for form in patterns)]
            if not (found or self.unlisted):
                self.unmatched.append(pattern)
            selected.update(dict.fromkeys(found))
        return selected

    def _load(self, modules: Iterable[ListedModule]) -> None:
        """Really loads each module on every run, since a site's hooks and sourced files can change what a load does."""
        waiting = {module: module.chain for module in modules if module not in self.loaded}
        for _ in range(_MOST_TRIES):
            tried, waiting = waiting, {}
            for done, (module, (words, answer)) in enumerate(zip(tried, self.loader.load_all(list(tried.values())))):
                self.progress("loading", done, len(tried))
                changes = {name: value for name, value in answer.changes.items() if not name.startswith(_BOOKKEEPING)}
                self.loaded[module] = self._by_chain[module.chain] = self._result(
                    module, answer._replace(changes=changes)
                )
                if answer.is_refusal and not answer.timed_out and (retry := self._retry(module, words, answer)):
                    waiting[module] = retry

    def _retry(self, module: ListedModule, words: Chain, refusal: Answer) -> Chain:
        """Returns what to try after a failed `module load`: the prerequisites first, and a value for each variant."""
        if variant := _NEEDS_A_VARIANT.search(refusal.complaint):
            return (*words, f"{variant[1]}={variant[2] or 1}")
        first = [name for name in self._prerequisites(module, module.file, set()) if name not in words]
        return (*module.chain[:-1], *first, module.name) if first else ()

    def _prerequisites(self, module: ListedModule, file: str, seen: set[str]) -> Iterator[str]:
        for word in prerequisites_of(file):
            files = self._meant_by(word, module)
            if files and word not in seen:
                seen.add(word)
                yield from self._prerequisites(module, files[-1], seen)
                yield word

    def _result(self, module: ListedModule, answer: Answer) -> Loaded:
        environment = answer.applied_to(self.base)
        files = tuple(map(os.path.abspath, entries(environment, "_LMFILES_")))
        if answer.is_refusal or not (module.file in files or module.name in entries(environment, "LOADEDMODULES")):
            complaint, name = self._complaint(module, answer), re.escape(module.name)
            is_unknown = re.search(
                rf"""Unable to locate a modulefile for '{name}'|unknown: "{name}"(?! \")""", complaint
            )
            is_withheld = bool(is_unknown or (_FORBIDDEN.search(complaint) and module.name in complaint[:200]))
            return Loaded({}, complaint=complaint, timed_out=answer.timed_out, is_withheld=is_withheld)
        return Loaded(
            environment if self.options.confirm else for_the_audit(environment),
            frozenset(self._shared.setdefault(mention, mention) for mention in mentions(environment)),
            tuple(self.modules[file].file if file in self.modules else file for file in files),
            tuple(map(os.path.abspath, entries(environment, "MODULEPATH"))),
        )

    def _complaint(self, module: ListedModule, answer: Answer) -> str:
        if not os.access(module.file, os.R_OK):
            return "its file cannot be read"
        if answer.timed_out:
            return f"it has not loaded after {self.options.settings.trial_seconds} seconds (trial_seconds)"
        said = _BOILERPLATE.sub("", " ".join(answer.complaint.split())).strip()
        return said[:_LONGEST_COMPLAINT] or "the tool says nothing, and does not load it"

    def _meant_by(self, name: str, module: ListedModule) -> list[str]:
        """Returns the module files that `name` may mean, on the MODULEPATH that `module` is loaded with."""
        parent = self._by_chain.get(module.chain[:-1])
        tops = parent.folders if parent else entries(self.base, "MODULEPATH")
        return [file for top in tops for file in self.folder(os.path.abspath(top)).meant_by(name)]

    def _absent(self, module: ListedModule) -> str:
        """Returns a needed module that does not exist. Lmod reads all modules before it says so, and may hang."""
        hangs, complaint = self.loaded[module].timed_out, self.loaded[module].complaint
        for name in names_loaded_by(module.file):
            is_blamed = (hangs and "/" in name) or re.search(rf"""["']{re.escape(name)}["']""", complaint)
            if is_blamed and not self._meant_by(name, module):
                return name
        return ""

    def _needs(self, module: ListedModule) -> list[ListedModule]:
        files = self.loaded[module].files
        if self.loaded[module].complaint:  # nothing was loaded, so only the module's file tells
            files = tuple(file for name in names_loaded_by(module.file) for file in self._meant_by(name, module))
        return [self.modules[file] for file in dict.fromkeys(files) if file in self.modules and file != module.file]

    def _as_module(self, module: ListedModule, names: Mapping[ListedModule, str], is_selected: bool) -> Module:
        loaded, needs = self.loaded[module], self._needs(module)
        described = Module(names[module], is_selected=is_selected, module_file=module.file)
        if loaded.is_withheld:
            return described._replace(skipped_because=loaded.complaint)
        described = described._replace(dependencies=tuple(names[need] for need in needs))
        if full := _FULL_DISK.search(loaded.complaint):
            return described._replace(unchecked_because=f"loading them needs space in TMPDIR: {full[0].lower()}")
        if loaded.complaint:
            refusal = Refusal(loaded.complaint, module.file, self._absent(module))
            return described._replace(refusal=refusal, recipe=recipe_in(_stated_roots(module.file)))
        # A dependency that is in the base, or that loads this module in turn, mentions this one's directories too.
        others = (self.loaded[need].mentions for need in needs if module.file not in self.loaded[need].files)
        roots = own_folders(module.name, sorted(loaded.mentions.difference(*others)), self._in_the_base)
        return described._replace(roots=roots, environment=loaded.environment, recipe=recipe_in(roots))


def _stated_roots(file: str) -> list[str]:
    """Returns the installation prefixes that a module file written by EasyBuild states."""
    return re.findall(r'^(?:local root = "|set root )(/[^"\n]+)', os.fsdecode(read_bytes(file)), re.M)


def _pairs(gateways: Sequence[ListedModule]) -> list[Chain]:
    """Returns the pairs of modules that together may open a directory which neither opens alone."""
    wary = [module for module in gateways if may_depend_on_others(module.file)]
    pairs = (
        (*first.chain, second.name)
        for second in wary
        for first in gateways
        if first.chain[:-1] == second.chain[:-1] and os.path.dirname(first.file) != os.path.dirname(second.file)
    )
    return list(itertools.islice(pairs, _MOST_PAIRS))
