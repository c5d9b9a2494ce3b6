"""Writes the waiver that an error offers: the shortest that covers that finding and no other."""

import glob
import json
import zlib
from collections.abc import Iterator, Sequence

from ...host.python.interpreter import SITE_FOLDER
from ...knowledge import table
from ..fault import Fault
from ..waiver import Waiver
from .templates import fill

_MOST_FILES_NAMED = 4  # in one package; for more, a glob takes the package


def offered_waiver(faults: Sequence[Fault], others: Sequence[Fault], tool: str, package: str = "") -> str:
    rivals = [fault for fault in others if fault.code == faults[0].code]
    candidates = list(_candidates(faults))
    harmless = (candidate for candidate in candidates if all(candidate.covered(rival, {}) is None for rival in rivals))
    waiver = next(harmless, candidates[-1])
    lists = {"file": waiver.files, "library": waiver.libraries, "symbol": waiver.symbols}
    keys = {
        "code": waiver.code,
        **({"package": glob.escape(package)} if package else {}),
        **{key: list(globs) if len(globs) > 1 else globs[0] for key, globs in lists.items() if globs},
        "reason": waiver.reason,
    }
    toml = ", ".join(
        f"{key} = {json.dumps(value, ensure_ascii=False, separators=(',', ':'))}" for key, value in keys.items()
    )
    wordings = table("remedies")["waive"]
    # `mark` gives each waiver its own variable, so that no assignment cancels another.
    values = {"toml": toml, "python": repr(keys), "mark": f"{zlib.crc32(ascii(keys).encode()):08x}"}
    return fill(wordings.get(tool, wordings["shell"]), values, tool)


def _candidates(faults: Sequence[Fault]) -> Iterator[Waiver]:
    """Yields possible waivers, from the one that best survives a move or a rebuild to the most exact."""
    paths = _all_or_none([fault.file for fault in faults])
    libraries = _escaped(_all_or_none([fault.library for fault in faults]))
    symbols = _escaped([name for fault in faults for name in fault.symbols] if all(f.symbols for f in faults) else [])
    spellings = [_by_package(paths)] if libraries else []
    spellings += [_tails(paths, 1), _tails(paths, 2), _escaped(paths)]
    for chosen_symbols in ((), symbols) if libraries else (symbols,):
        for files in spellings:
            yield Waiver(faults[0].code, "...", files, chosen_symbols, libraries)


def _all_or_none(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(names)) if all(names) else []


def _escaped(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(glob.escape, names)))


def _tail(path: str, parts: int) -> str:
    """Returns a glob for the path's last `parts` components. For 1, it takes all that follows site-packages."""
    site = SITE_FOLDER.match(path)
    if site and parts == 1:
        return "*" + glob.escape(path[site.end() :])
    return "*/" + glob.escape("/".join(path.split("/")[-parts:])) if path.count("/") >= parts else glob.escape(path)


def _tails(paths: Sequence[str], parts: int) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_tail(path, parts) for path in paths))


def _by_package(paths: Sequence[str]) -> tuple[str, ...]:
    packages: dict[str, list[str]] = {}
    for path in paths:
        site = SITE_FOLDER.match(path)
        top, inside, _ = path[site.end() + 1 :].partition("/") if site else ("", "", "")
        packages.setdefault(top if inside else "", []).append(path)
    globs: list[str] = []
    for top, files in packages.items():
        is_many = top and len(files) > _MOST_FILES_NAMED
        globs += [f"*-packages/{glob.escape(top)}/*"] if is_many else _tails(files, 1)
    return tuple(globs)
