"""The GPUs that an installation was built without on purpose, and the record of them in its report."""

import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from ..findings.fault import Fault
from ..findings.report import REPORT_NAME
from ..host.files import folders_above, read_text

KEY = "gpus_left_out"  # in a report, it maps paths below the prefix to GPUs; "." stands for the whole prefix
_LARGEST_REPORT = 1 << 26


class GpusLeftOut(NamedTuple):
    gpus: str


def left_out(gpus: Sequence[object], reason: str, file: str = "") -> Fault:
    names = list(map(str, gpus))
    facts = {"reason": reason, "unserved": names}
    return Fault("missing-device-code", GpusLeftOut(", ".join(names)), file=file, facts=facts)


def read_record(report: str) -> dict[str, list[str]]:
    try:
        record = json.loads(read_text(report, _LARGEST_REPORT))[KEY]
        return {path: list(map(str, gpus)) for path, gpus in record.items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def recorded_for(path: str) -> list[str]:
    """Returns the GPUs that the build of this installed file left out."""
    path = os.path.realpath(path)
    for prefix in folders_above(path):
        for report in filter(os.path.isfile, (f"{prefix}/{name}/{REPORT_NAME}" for name in ("easybuild", ".spack"))):
            record = read_record(report)
            return [*record.get(".", ()), *record.get(os.path.relpath(path, prefix), ())]
    return []
