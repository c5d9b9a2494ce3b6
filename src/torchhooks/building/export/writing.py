"""Finds an installation's record, and writes the export into a new or empty directory."""

import json
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ...findings.report import REPORT_NAME
from .contents import Contents, contents_of


def export(prefix: Path, folder: Path) -> Contents:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} {'already holds files' if folder.is_dir() else 'is a file'}; name a new directory")
    report = _find_report(prefix)
    try:
        contents = contents_of(report.parent, _record_in(report))
    except FileNotFoundError as error:
        raise UsageError(f"{error.filename} is missing, so the build did not finish or its archive is gone") from None
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, SyntaxError) as error:
        raise UsageError(f"{report} is damaged, or does not fit the easyconfig beside it: {error!r}") from None
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.files.items():
        with folder.joinpath(name).open("xb") as file:
            file.write(content)
    return contents


def _find_report(prefix: Path) -> Path:
    if not prefix.is_dir():
        raise UsageError(f"{prefix} is not a directory; name an installation, such as $EBROOTTORCHTEXT")
    reports = sorted(prefix.glob(f"*/{REPORT_NAME}"))  # a site can rename the easybuild directory
    if not reports:
        raise UsageError(f"torchhooks did not build {prefix}: there is no easybuild/{REPORT_NAME} in it")
    if reports[0].parent.name == ".spack":
        raise UsageError(f"Spack built {prefix}, and only EasyBuild's installations can be exported")
    return reports[0]


def _record_in(path: Path) -> Any:
    report = json.loads(path.read_bytes())
    if report.get("mode") == "warn":
        raise UsageError('the package was built with mode = "warn", which changes nothing; rebuild it in fail mode')
    if "cures" not in report:
        raise UsageError(f"{path} is from a torchhooks that kept no record for an export; run eb --rebuild first")
    return report["cures"]
