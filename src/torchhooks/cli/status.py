import json
import os
from argparse import Namespace

from ..building.status import ToolStatus, easybuild_status, spack_status
from ..findings.report import SCHEMA
from ..findings.wording.phrases import plain

_TURN_ON = {"eb": 'export EASYBUILD_HOOKS="$(torchhooks path hooks)"', "spack": "export TORCHHOOKS_SPACK=on"}


def run(arguments: Namespace) -> int:
    environment = {**os.environ, **({"TORCHHOOKS_CONFIG": arguments.config} if arguments.config else {})}
    tools = [easybuild_status(environment), spack_status(environment)]
    if arguments.format == "json":
        print(json.dumps({"schema": SCHEMA, "tools": [{**tool._asdict(), "ok": tool.ok} for tool in tools]}, indent=2))
    else:
        print("\n".join(plain(line) for tool in tools for line in _lines(tool)))
    return 0 if all(tool.ok for tool in tools) else 1


def _lines(status: ToolStatus) -> list[str]:
    if status.command is None:
        return [f"{status.tool}: not on PATH"]
    if status.has_hooks:
        headline = "gets the hooks"
    else:
        headline = (
            "was asked for the hooks, and DOES NOT GET THEM" if status.is_asked else "was not asked for the hooks"
        )
    rows = {
        "command": status.command,
        "python": f"{status.python}, with torchhooks {status.version}" if status.version else status.python,
        "mode": status.mode,
        "settings": ", ".join(status.settings) or ("the defaults" if status.has_hooks else ""),
        "trouble": status.trouble,
        "turn on": "" if status.is_asked or status.trouble else _TURN_ON[status.tool],
    }
    return [f"{status.tool}: {headline}", *(f"  {label:<9} {text}" for label, text in rows.items() if text)]
