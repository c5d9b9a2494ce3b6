"""The process that a running build starts for a check. It leaves its findings in the session's folder."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Mapping

from ..build import Build
from ..findings import Finding, errors_in, our_bug
from ..policy import apply_policy
from ..render import plain
from ..settings import Settings

STOP = 3


def check_configured(folder: str, build: Build, settings: Settings, environment: Mapping[str, str]) -> list[Finding]:
    """Checks each build folder that was configured since the last call."""
    from ..cmake.link_lines import read_project
    from .link_lines import check_project

    findings = []
    for name in os.listdir(f"{folder}/configured"):
        record = f"{folder}/checked-{name}"
        try:
            os.replace(f"{folder}/configured/{name}", record)
        except FileNotFoundError:
            continue  # a parallel check took it
        if settings.check("link_lines"):
            findings += check_project(read_project(record), settings, build.tool, environment)
    return findings


def main(folder: str, task: str, *arguments: str) -> int:
    with open(f"{folder}/build.pickle", "rb") as file:
        build, settings = pickle.load(file)
    environment = {**os.environ, "LD_LIBRARY_PATH": os.environ.get("TORCHHOOKS_LIBRARY_PATH", "")}
    try:
        if task == "after-link":
            from .after_link import check_library

            findings = check_library(arguments[0], arguments[1:], build, settings, environment)
        else:
            if arguments and not os.listdir(f"{folder}/configured"):
                with open(f"{folder}/skipped", "a", errors="surrogateescape") as skipped:
                    skipped.write(arguments[0] + "\n")
            findings = check_configured(folder, build, settings, environment)
    except Exception as error:
        findings = [our_bug(error, f"the {task} check")]
    if not findings:
        return 0
    with open(f"{folder}/found-{os.urandom(8).hex()}", "wb") as found:
        pickle.dump(findings, found)
    errors = errors_in(apply_policy(findings, settings, build.tool, set()))
    for finding in errors:
        print(f"torchhooks stops the build: {plain(finding.summary)}", file=sys.stderr)
    return STOP if errors else 0
