"""Parses NVIDIA driver versions, and looks up the driver that a CUDA runtime or PTX version needs."""

import re

from ...errors import UsageError
from ...knowledge import table

Version = tuple[int, ...]

_OLDEST_BRANCH = 300


def parse_driver(value: object) -> Version:
    text = str(value).strip()
    if not re.fullmatch(r"[rR]?\d{3,4}(\.\d+){0,2}", text, re.ASCII) or _numbers(text)[0] < _OLDEST_BRANCH:
        raise UsageError(
            f"{text!r} is not a version of NVIDIA's driver; give it as nvidia-smi does, such as 550.163.01"
        )
    return _numbers(text)


def _numbers(text: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", text)))


def spell_driver(version: Version) -> str:
    return ".".join([str(version[0]), *(f"{part:02}" for part in version[1:])])


def version_in_name(real_path: str) -> Version:
    """Returns the version in the name of libcuda.so.1's real file. Its strings name other drivers, so are no use."""
    found = re.search(r"libcuda\.so\.(\d{3,4}(?:\.\d+)+)$", real_path)
    return _numbers(found[1]) if found else ()


def is_older(driver: Version, needed: Version) -> bool:
    """Whether `driver` is too old. A bare branch, such as 550, counts as that branch's newest release."""
    return driver < needed[: len(driver)]


def runtime_floor(major: str) -> Version:
    floors = table("driver")["floors"]
    newest = max(map(int, floors))
    return _numbers(floors.get(str(min(int(major), newest)), ""))


def ptx_floor(isa: tuple[int, int]) -> tuple[str, Version]:
    """Returns the CUDA release that introduced this PTX version and its driver branch, or else the newest known."""
    known = [(row["cuda"], (row["driver"],)) for row in table("driver")["ptx"] if _numbers(row["isa"]) <= isa]
    return known[-1] if known else ("", ())
