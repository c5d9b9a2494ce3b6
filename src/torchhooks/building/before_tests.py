"""Describes the audit of what a build has made, before its tests run and before it is installed."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ..auditing.request import Request
from ..host.files import read_text
from .cmake.generated import LARGEST
from .resuming.earlier_tree import files_below

# Only the installation's own run paths, its module and its last steps decide these.
_SET_RIGHT_BY_INSTALLING = ("unsafe-rpath", "cuda-stub", "executable-stack", "page-alignment")
_MAY_BE_SET_RIGHT = ("missing-library", "shadowed-library", "library-too-old", "import-failure", "missing-dependency")
_INSTALL_RULE = re.compile(
    r'file\(INSTALL DESTINATION "\$\{CMAKE_INSTALL_PREFIX\}/(lib|lib64|bin)/?" '
    r"TYPE (?:SHARED_LIBRARY|EXECUTABLE) FILES([^)]*)\)"
)


def lay_out(source: str | None, cmake_folders: Sequence[str], scratch: str) -> list[str]:
    """Returns the directories that have what will be installed. CMake's binaries are linked into `scratch` for that."""
    packages = (
        [path for path in glob.glob(f"{glob.escape(source)}/build/lib.*") if os.path.isdir(path)] if source else []
    )
    if packages:
        return packages
    for destination, path in (rule for folder in cmake_folders for rule in _install_rules(folder)):
        os.makedirs(f"{scratch}/{destination}", exist_ok=True)
        with suppress(OSError):  # it is not built yet
            os.link(path, f"{scratch}/{destination}/{os.path.basename(path)}", follow_symlinks=False)
    return [scratch] if any(files_below(scratch)) else []


def _install_rules(folder: str) -> Iterator[tuple[str, str]]:
    queue = [f"{folder}/cmake_install.cmake"]
    for script in queue:
        text = read_text(script, LARGEST)
        queue += re.findall(r'include\("(.*/cmake_install\.cmake)"\)', text)
        for destination, files in _INSTALL_RULE.findall(text):
            yield from ((destination, path) for path in re.findall(r'"([^"]+)"', files))


def where_it_lies(request: Request, is_torchs_installation: bool) -> Request:
    """Lets the files find each other, as they will once installed.

    torch's tests import the very copy that is audited, so there every failure of the import is certain.
    """
    files = [path for folder in request.paths for path in files_below(folder)]
    libraries = dict.fromkeys(os.path.dirname(path) for path in files if re.search(r"/lib[^/]*\.so[.\d]*$", path))
    sites = [
        site
        for folder in request.paths
        for site in glob.glob(f"{glob.escape(folder)}/**/python*/*-packages", recursive=True)
    ]
    sites += [folder for folder in request.paths if os.path.basename(folder).startswith("lib.")]
    environment = dict(request.environment)
    for name, folders in (("LD_LIBRARY_PATH", libraries), ("PYTHONPATH", sites)):
        environment[name] = ":".join(filter(None, [*folders, environment.get(name)]))
    # A waiver that names a file's directory would not find the file here.
    waived = [
        waiver.code for waiver in request.settings.waive if any("/" in name.removeprefix("*/") for name in waiver.files)
    ]
    later = [*_SET_RIGHT_BY_INSTALLING, *waived, *(() if is_torchs_installation else _MAY_BE_SET_RIGHT)]
    return replace(
        request,
        environment=environment,
        postponed=later,
        is_interim=not is_torchs_installation,
        must_import=["torch"] if is_torchs_installation else (),
        python_is_optional=True,
    )
