"""Reads the site's settings file, and lays a recipe's settings on top."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ..errors import UsageError
from ..findings.recipe import Recipe
from ..findings.severity import Occasion
from ..findings.versions import is_in_range
from ..findings.waiver import Waiver
from ..findings.waivers import Policy
from ..gpu.interface import Gpu
from ..gpu.vendors import parse_driver, parse_gpus
from ..host.python.distributions import spellings
from ..knowledge import known_codes, parse_toml, table
from . import keys, rows
from .shape import GLOBS, check_choice, check_shape

SCHEMA = 1
MODES = ("fail", "cure", "warn", "off")
_CURES = ("cmake_targets", "gloo", "cuda", "patches")
_LARGEST_FILE = 1 << 20
# The TOML parser's time grows with the square of a dotted key's length.
_DEEP_KEY = r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){50}"""


class PackageRow(NamedTuple):
    """One [[package]] table."""

    names: tuple[str, ...]  # globs
    versions: str
    data: Mapping[str, Any]
    waivers: tuple[Waiver, ...]

    def is_for(self, name: str, version: str) -> bool:
        is_named = any(fnmatchcase(spelling, glob) for spelling in spellings(name) for glob in self.names)
        return is_named and (not self.versions or is_in_range(version, self.versions))


def _schema(_: str, value: int) -> int:
    if value != SCHEMA:
        raise UsageError(f"schema {value} is not known to this torchhooks, which reads {SCHEMA}")
    return value


def _trial_seconds(name: str, value: int) -> int:
    if value < 1:
        raise UsageError(f"{name} must be at least 1; checks.trial = false switches the trial off")
    return value


def _driver(_: str, value: object) -> tuple[int, ...]:
    if isinstance(value, float):  # 525.60 and 525.6 would be one number
        raise UsageError(f'put the driver\'s version in quotes: driver = "{value}"')
    return parse_driver(value)


def _checks(name: str, value: Mapping[str, object]) -> object:
    """Checks the switches' names only now, because listing them means reading the tables."""
    codes = known_codes()
    early = [row["switch"] for row in table("early_checks")["checks"] if row.get("switch") not in (None, *codes)]
    check_shape(
        value,
        dict.fromkeys([*early, "compile_first", "audit", "trial", "verify", "dependents", *codes], bool),
        name,
        _KEYS,
    )
    return value


def _package(number: int, row: rows.Row) -> PackageRow:
    if not row.get("name"):
        raise UsageError(f"package {number} needs a name")
    rows.check_versions(row, f"package {number}")
    names, versions = rows.package_globs(row["name"]), row.get("versions", "")
    data = {key: value for key, value in row.items() if key in _KEYS}
    own = Settings().layered(data, f"package {number}")
    data.pop("waive", None)
    waivers = tuple(waiver._replace(packages=names, versions=versions) for waiver in own.waive)
    return PackageRow(names, versions, data, waivers)


_PACKAGE_SHAPE: dict[str, Any] = {"name": GLOBS, "versions": str}  # the other keys are added below


@dataclass(frozen=True)
class Settings:
    schema: int = keys.key(int, SCHEMA, _schema, is_site_wide=True)
    mode: str = keys.choice(MODES, "fail")
    cuda_cc: tuple[Gpu, ...] = keys.key(object, (), parse_gpus)
    amdgpu: tuple[Gpu, ...] = keys.key(object, (), parse_gpus)
    cxx_standard: int | None = keys.choice(rows.CXX_STANDARDS)
    page_size: int | None = keys.choice((4096, 16384, 65536))
    trial_seconds: int = keys.key(int, 60, _trial_seconds)
    driver: tuple[int, ...] = keys.key(object, (), _driver)
    scope: Mapping[str, Any] = keys.key(
        {"include": [str], "exclude": [str]}, {}, merge=keys.extended, is_site_wide=True
    )
    cures: Mapping[str, bool] = keys.key(dict.fromkeys(_CURES, bool), {}, merge=keys.updated)
    checks: Mapping[str, bool] = keys.key({"*": object}, {}, _checks, keys.updated)
    targets: Mapping[str, rows.Row] = keys.named_rows(rows.TARGET, rows.check_target)
    families: Mapping[str, rows.Row] = keys.named_rows(rows.FAMILY, rows.check_family)
    opens: Mapping[str, rows.Row] = keys.named_rows(rows.OPENED, rows.check_opened)
    exercises: Mapping[str, rows.Row] = keys.named_rows(rows.EXERCISE, rows.check_exercise)
    waive: tuple[Waiver, ...] = keys.listed_rows(rows.WAIVER, rows.read_waiver)
    package: tuple[PackageRow, ...] = keys.listed_rows(_PACKAGE_SHAPE, _package, is_site_wide=True)

    is_for_a_build: bool = True  # only a build has a mode
    chosen: frozenset[str] = frozenset()  # the keys that are set for this package, and not for the whole site
    recipe: Recipe = field(default_factory=Recipe)

    @property
    def waivers(self) -> tuple[Waiver, ...]:
        """The waivers that name no package. Only these are reported when they are unused."""
        return tuple(waiver for waiver in self.waive if not waiver.packages)

    @property
    def changes_builds(self) -> bool:
        return self.mode in ("fail", "cure")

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
        in_a_build = Occasion.BUILD_THAT_GOES_ON if self.mode in ("cure", "warn") else Occasion.BUILD
        occasion = in_a_build if self.is_for_a_build else Occasion.COMMAND
        waivers = tuple(sorted(self.waive, key=lambda waiver: bool(waiver.packages)))
        return Policy(waivers, switched_off, occasion, recipe=self.recipe, heeds_stored_waivers=True)

    def with_rows_for(self, name: str, version: str) -> Settings:
        """Returns these settings with each [[package]] table for that package on top, in the order of the file."""
        settings = self
        for row in self.package:
            if row.is_for(name, version):
                settings = settings.layered(row.data, "[[package]]")
        return settings

    def for_package(self, name: str, version: str) -> Settings:
        """Returns the settings for one package's build, in which the waivers that name it count as its recipe's own."""
        names = [(spelling, version) for spelling in spellings(name)]
        ours = [waiver for waiver in self.waive if waiver.packages and waiver.is_for(names)]
        others = [waiver for waiver in self.waive if waiver not in ours]
        return replace(self, waive=(*others, *(waiver._replace(packages=(), versions="") for waiver in ours)))

    def covers(self, name: str, by_default: bool) -> bool:
        def listed(key: str) -> bool:
            return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in self.scope.get(key, ()))

        return not listed("exclude") and (by_default or listed("include"))

    def layered(self, data: Any, origin: str) -> Settings:
        """Returns these settings with `data` on top. Tables merge, waivers add up, and TORCHHOOKS_MODE beats all."""
        forced = _forced_mode() if self.is_for_a_build else "fail"
        if forced == "off":
            return Settings(mode="off")
        try:
            check_shape(data, {name: key.shape for name, key in _KEYS.items()}, "", _KEYS)
            new = {name: key.read(name, data[name]) for name, key in _KEYS.items() if name in data}
        except UsageError as error:
            raise UsageError(f"{origin}: {error}") from None
        merged = replace(self, **{name: _KEYS[name].merge(getattr(self, name), value) for name, value in new.items()})
        # The waivers of a [[package]] table become waivers for that package, which audits outside a build honour too.
        waivers = merged.waive + tuple(waiver for row in new.get("package", ()) for waiver in row.waivers)
        return replace(merged, mode=forced or merged.mode, waive=waivers, chosen=self.chosen.union(data))


_KEYS: dict[str, keys.Key] = {entry.name: entry.metadata["key"] for entry in fields(Settings) if entry.metadata}
_PACKAGE_SHAPE.update({name: key.shape for name, key in _KEYS.items() if not key.is_site_wide})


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
