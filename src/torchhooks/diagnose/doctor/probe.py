"""Asks the user's Python, started in the usual way, for its version, its search path and where packages are."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...errors import UsageError
from ...host.children import Child
from ...host.python.interpreter import find_python
from ...host.redaction import redacted

_MARK = b"\0torchhooks\0"
# The working directory is kept off sys.path during this script's own imports, which a file there could shadow.
_QUESTION = r"""
import sys
path, sys.path[:] = sys.path[:], filter(None, sys.path)
import importlib.util, json, os, platform, site
sys.path[:] = path
def where(name):
    try:
        spec = importlib.util.find_spec(name)
    except Exception:
        return ""
    found = spec and (list(spec.submodule_search_locations or ()) or [spec.origin])[0]
    return os.path.abspath(found) if found and os.path.exists(found) else found or ""
user_site = site.getusersitepackages() if site.ENABLE_USER_SITE else ""
answer = [platform.python_version(), [os.path.abspath(entry) for entry in path], user_site]
os.write(1, b"\0torchhooks\0" + json.dumps(answer + [{name: where(name) for name in sys.argv[1:]}]).encode() + b"\0")
"""


class Python(NamedTuple):
    command: str
    version: str
    path: list[str]
    user_site: str  # empty if the user site is switched off
    places: dict[str, str]  # the directory or file of each top-level name that was asked for; empty if it is absent


def probe(command: str | None, names: Sequence[str], environment: Mapping[str, str], seconds: float) -> Python:
    found = find_python(environment, command)
    if found is None:
        raise UsageError(f"cannot run the interpreter {command}" if command else "no python is on PATH; pass --python")
    tops = [name.partition(".")[0] for name in names]
    try:
        child = Child([found, "-B", "-c", _QUESTION, *tops], environment, may_start_daemons=True)  # .pth files run
    except OSError as error:
        raise UsageError(f"cannot run the interpreter {found}: {error.strerror}") from None
    status, output, errors = child.finish(seconds)
    if status is None:
        raise UsageError(f"the interpreter {found} did not answer within {seconds} seconds")
    if _MARK not in output:
        raise CannotStart(found, redacted(errors.decode(errors="replace").strip(), environment))
    return Python(found, *json.loads(output.partition(_MARK)[2].partition(b"\0")[0]))


class CannotStart(Exception):
    def __init__(self, command: str, said: str) -> None:
        self.command, self.said = command, said
