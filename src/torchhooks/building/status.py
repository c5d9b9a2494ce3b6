"""Asks the `eb` and the `spack` on PATH whether they really get the hooks, and with which settings."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import __version__
from ..errors import UsageError
from ..host.children import Child
from ..host.files import read_text
from ..host.redaction import redacted
from ..settings.layers import load_build_settings

QUESTION = "TORCHHOOKS_ASK_STATUS"  # makes the hooks answer and end `eb` as soon as it has started them
_MARK = "torchhooks-status "
_SECONDS = 120
_ASK_SPACK = f"""
import sys, spack.hooks
if any(name.startswith("torchhooks.") for name in spack.hooks._HookRunner.HOOK_ORDER):
    from torchhooks.building.status import answer
    answer()
else:
    print("{_MARK}" + __import__("json").dumps(dict(python=sys.executable)))
"""


class ToolStatus(NamedTuple):
    tool: str
    command: str | None = None  # None if it is not on PATH
    is_asked: bool = False  # its configuration or the environment asks for the hooks
    has_hooks: bool = False
    mode: str = ""
    settings: Sequence[str] = ()
    python: str = ""
    version: str = ""  # of the torchhooks in that Python
    trouble: str = ""

    @property
    def ok(self) -> bool:
        return not (self.command and self.is_asked and self.trouble)


def answer() -> None:
    """Runs inside the tool, and prints what its builds would get."""
    named = os.environ.get("TORCHHOOKS_CONFIG")
    facts: dict[str, Any] = {"has_hooks": True, "python": sys.executable, "version": __version__}
    facts["settings"] = [os.path.abspath(named)] if named else []
    try:
        facts["mode"] = load_build_settings().mode
    except UsageError as error:
        facts["trouble"] = f"every build in scope would be refused: {error}"
    print(_MARK + json.dumps(facts), flush=True)


def _ask(command: Sequence[str], environment: Mapping[str, str]) -> tuple[dict[str, Any], str, str]:
    """Returns the answer, if the command gave one, then its output and its last words."""
    try:
        finished = Child(command, environment).finish(_SECONDS)
    except OSError as error:
        return {}, "", f"it cannot be run: {error.strerror}"
    output, errors = os.fsdecode(finished.output), os.fsdecode(finished.errors)
    answered = re.search(rf"^{_MARK}(.*)", output, re.M)
    said = redacted(errors, environment).strip().rpartition("\n")[2] if finished.status else ""
    if finished.status is None:
        said = f"it did not answer within {_SECONDS} seconds"
    return json.loads(answered[1]) if answered else {}, output, said


def easybuild_status(environment: Mapping[str, str]) -> ToolStatus:
    command = shutil.which("eb", path=environment.get("PATH"))
    if command is None:
        return ToolStatus("eb")
    with tempfile.TemporaryDirectory(prefix="torchhooks-") as scratch:
        # A search is the least that makes eb start its hooks.
        search = [command, f"--tmpdir={scratch}", f"--robot-paths={scratch}", "--search=^$"]
        facts, _, said = _ask(search, {**environment, QUESTION: "1"})
        if facts:
            return ToolStatus("eb", command, True, **facts)
        _, configuration, _ = _ask([command, f"--tmpdir={scratch}", "--show-config"], environment)
    stated = re.search(r"^hooks +\(\w\) = (.*)", configuration, re.M)
    hooks = stated[1].strip() if stated else environment.get("EASYBUILD_HOOKS", "")
    is_asked = "torchhooks" in os.path.basename(hooks) or "torchhooks" in read_text(hooks)
    unused = f"{hooks} does not end with chain_hooks(globals())" if hooks else ""
    return ToolStatus("eb", command, is_asked, trouble=said or unused)


def spack_status(environment: Mapping[str, str]) -> ToolStatus:
    command = shutil.which("spack", path=environment.get("PATH"))
    if command is None:
        return ToolStatus("spack")
    is_asked = environment.get("TORCHHOOKS_SPACK", "").strip().lower() not in ("", "off", "0", "false", "no")
    facts, _, said = _ask([command, "python", "-c", f"exec({_ASK_SPACK!r})"], environment)
    status = ToolStatus("spack", command, is_asked, **facts)
    if status.has_hooks or not is_asked:
        return status
    elsewhere = f"TORCHHOOKS_SPACK must be on, and torchhooks installed in Spack's Python, {status.python}"
    return status._replace(trouble=elsewhere if facts else said or "it gave no answer")
