"""Reads the site's settings file, and lays a recipe's settings on top."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ..errors import UsageError
from ..findings.recipe import Recipe
from ..findings.severity import Occasion
from ..findings.versions import is_in_range
from ..findings.waivers import Policy, Waiver
from ..gpu.interface import Gpu
from ..gpu.vendors import parse_driver, parse_gpus
from ..host.python.distributions import spellings
from ..knowledge import known_codes, parse_toml
from .shape import MODES, check_choice, checked

_LARGEST_FILE = 1 << 20
# The TOML parser's time grows with the square of a dotted key's length.
_DEEP_KEY = r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){50}"""


class PackageRow(NamedTuple):
    """One [[package]] table."""

    names: tuple[str, ...]  # globs
    versions: str
    data: Mapping[str, Any]

    def is_for(self, name: str, version: str) -> bool:
        is_named = any(fnmatchcase(spelling, glob) for spelling in spellings(name) for glob in self.names)
        return is_named and (not self.versions or is_in_range(version, self.versions))


@dataclass(frozen=True)
class Settings:
    mode: str = "fail"
    is_for_a_build: bool = True  # only a build has a mode
    cuda_cc: tuple[Gpu, ...] = ()
    amdgpu: tuple[Gpu, ...] = ()
    driver: tuple[int, ...] = ()
    cxx_standard: int | None = None
    page_size: int | None = None
    trial_seconds: int = 60
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    cures: Mapping[str, bool] = field(default_factory=dict)
    checks: Mapping[str, bool] = field(default_factory=dict)
    targets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    families: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    opens: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    exercises: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    waivers: tuple[Waiver, ...] = ()
    package_waivers: tuple[Waiver, ...] = ()  # these name other packages, so they are never reported as unused
    packages: tuple[PackageRow, ...] = ()
    chosen: frozenset[str] = frozenset()  # the keys that are set for this package, and not for the whole site
    recipe: Recipe = field(default_factory=Recipe)

    def cure(self, name: str) -> bool:
        return self.mode != "off" and self.cures.get(name, True)

    def check(self, name: str) -> bool:
        return self.mode != "off" and self.checks.get(name, True)

    def with_driver(self, driver: str | None) -> Settings:
        """Returns these settings with the --driver option applied, if it was given."""
        return self if driver is None else replace(self, driver=parse_driver(driver))

    def with_gpus(self, cuda_cc: object = None, amdgpu: object = None) -> Settings:
        """Returns these settings with the GPUs that a command line or a build tool names, if any."""
        return replace(
            self,
            cuda_cc=parse_gpus("cuda_cc", cuda_cc or "") or self.cuda_cc,
            amdgpu=parse_gpus("amdgpu", amdgpu or "") or self.amdgpu,
        )

    def with_default_gpus(self, cuda_cc: object, amdgpu: object) -> Settings:
        """Like `with_gpus`, for a build tool's general setting, which gives way to this package's own list."""
        return self.with_gpus(
            None if "cuda_cc" in self.chosen else cuda_cc, None if "amdgpu" in self.chosen else amdgpu
        )

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return (*self.cuda_cc, *self.amdgpu)

    @property
    def policy(self) -> Policy:
        names = known_codes() if self.mode == "off" else self.checks
        switched_off = frozenset(name for name in names if not self.check(name))
        in_a_build = Occasion.BUILD_IN_WARN_MODE if self.mode == "warn" else Occasion.BUILD
        occasion = in_a_build if self.is_for_a_build else Occasion.COMMAND
        return Policy(self.waivers + self.package_waivers, switched_off, occasion, recipe=self.recipe)

    def with_rows_for(self, name: str, version: str) -> Settings:
        """Returns these settings with each [[package]] table for that package on top, in the order of the file."""
        settings = self
        for row in self.packages:
            if row.is_for(name, version):
                settings = settings.layered(row.data, "[[package]]")
        return settings

    def for_package(self, name: str, version: str) -> Settings:
        """Returns the settings for one package's build, in which the waivers that name it count as its recipe's own."""
        ours = [each for each in self.package_waivers if each.is_for((one, version) for one in spellings(name))]
        return replace(
            self,
            waivers=self.waivers + tuple(each._replace(packages=(), versions="") for each in ours),
            package_waivers=tuple(each for each in self.package_waivers if each not in ours),
        )

    def covers(self, name: str, by_default: bool) -> bool:
        def listed(patterns: Iterable[str]) -> bool:
            return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)

        return not listed(self.exclude) and (by_default or listed(self.include))

    def layered(self, data: object, origin: str) -> Settings:
        """Returns these settings with `data` on top. Tables merge, waivers add up, and TORCHHOOKS_MODE beats all."""
        forced = _forced_mode() if self.is_for_a_build else "fail"
        if forced == "off":
            return Settings(mode="off")
        try:
            data = checked(data)
            cuda_cc = parse_gpus("cuda_cc", data["cuda_cc"]) if "cuda_cc" in data else self.cuda_cc
            amdgpu = parse_gpus("amdgpu", data["amdgpu"]) if "amdgpu" in data else self.amdgpu
            driver = _driver(data["driver"]) if "driver" in data else self.driver
            tables = data.get("package", ())
            for number, row in enumerate(tables, start=1):
                Settings().layered(_without(row, "name", "versions"), f"package {number}")
        except UsageError as error:
            raise UsageError(f"{origin}: {error}") from None
        waivers = [_waiver(row) for row in data.get("waive", ())]
        rows = [
            PackageRow(_package_globs(row["name"]), row.get("versions", ""), _without(row, "name", "versions", "waive"))
            for row in tables
        ]
        # These become waivers for a package, which audits outside a build honour too.
        waivers += [
            _waiver({**each, "package": row["name"], "versions": row.get("versions", "")})
            for row in tables
            for each in row.get("waive", ())
        ]
        return replace(
            self,
            mode=forced or data.get("mode", self.mode),
            cuda_cc=cuda_cc,
            amdgpu=amdgpu,
            driver=driver,
            cxx_standard=data.get("cxx_standard", self.cxx_standard),
            page_size=data.get("page_size", self.page_size),
            trial_seconds=data.get("trial_seconds", self.trial_seconds),
            include=self.include + tuple(data.get("scope", {}).get("include", ())),
            exclude=self.exclude + tuple(data.get("scope", {}).get("exclude", ())),
            cures={**self.cures, **data.get("cures", {})},
            checks={**self.checks, **data.get("checks", {})},
            targets={**self.targets, **data.get("targets", {})},
            families={**self.families, **data.get("families", {})},
            opens={**self.opens, **data.get("opens", {})},
            exercises={**self.exercises, **data.get("exercises", {})},
            packages=self.packages + tuple(rows),
            chosen=self.chosen.union(data),
            waivers=self.waivers + tuple(each for each in waivers if not each.packages),
            package_waivers=self.package_waivers + tuple(each for each in waivers if each.packages),
        )


def _driver(value: object) -> tuple[int, ...]:
    if isinstance(value, float):  # 525.60 and 525.6 would be one number
        raise UsageError(f'put the driver\'s version in quotes: driver = "{value}"')
    return parse_driver(value)


def _without(row: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in row.items() if key not in keys}


def _globs(value: Any) -> tuple[str, ...]:
    return (value,) if value and isinstance(value, str) else tuple(value or ())


def _package_globs(value: Any) -> tuple[str, ...]:
    # The normal form of the glob py-* would match every name.
    return tuple(spellings(each)[0 if set(each) & set("*?[") else 1] for each in _globs(value))


def _waiver(row: Mapping[str, Any]) -> Waiver:
    files, symbols, libraries = (_globs(row.get(key)) for key in ("file", "symbol", "library"))
    packages = _package_globs(row.get("package"))
    return Waiver(row["code"], row["reason"], files, symbols, libraries, packages, row.get("versions", ""))


def _forced_mode() -> str:
    """Returns TORCHHOOKS_MODE. It is read first, so that `off` works even when the settings are broken."""
    forced = os.environ.get("TORCHHOOKS_MODE", "").strip().lower()
    if forced:
        check_choice(forced, MODES, "TORCHHOOKS_MODE")
    return forced


def load_settings(path: str | None = None) -> Settings:
    """Returns the settings for a command such as `audit`, which ignores the mode."""
    return replace(Settings(is_for_a_build=False).layered(*_read(path)), chosen=frozenset())


def load_build_settings(path: str | None = None) -> Settings:
    if _forced_mode() == "off":
        return Settings(mode="off")
    return replace(Settings().layered(*_read(path)), chosen=frozenset())


def _read(path: str | None) -> tuple[object, str]:
    path = path or os.environ.get("TORCHHOOKS_CONFIG")
    if not path:
        return {}, "the defaults"
    try:
        with open(path, "rb") as file:
            raw = file.read(_LARGEST_FILE + 1)
        if len(raw) > _LARGEST_FILE:
            raise UsageError(f"{path} is larger than 1 MB, which is the limit for a settings file")
        if b"\0" in raw:
            raise UsageError(f"{path} has NUL bytes, as UTF-16 text does; save the file as UTF-8")
        text = re.sub(r"\r\n?", "\n", raw.decode("utf-8-sig"))
        if re.search(_DEEP_KEY, text):
            raise RecursionError
        return parse_toml(text), path
    except OSError as error:
        raise UsageError(f"cannot read the settings file {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply: the limit is 50 levels, and no setting has over 4") from None
