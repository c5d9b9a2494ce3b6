"""Surveys a source tree or archive: its build scripts, and the CUDA or HIP sources that they may compile."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import IO, NamedTuple

from ..host.files import read_text
from ..knowledge import table

SUFFIXES = (".cu", ".hip")
_BUILD_FILE = re.compile(r"setup\.py|CMakeLists\.txt|.*\.cmake|Makefile|meson\.build|.*(build|extension|setup).*\.py")
_METADATA_FILE = re.compile(
    r"PKG-INFO|pyproject\.toml|setup\.cfg|requirements([^/]*|/[^/]*)\.txt|[^/]*\.(egg-info/requires\.txt|dist-info/METADATA)"
)
_ENABLES_LANGUAGE = r"(?:enable_language|project)\s*\([^)]*\b(?:CUDA|HIP)\b"
_COMPILES_KERNELS = re.compile(
    rf"CUDAExtension|nvcc|NVCC|hipcc|HIPCC|(?:cuda|hip)_add_|(?:CUDA|HIP)_ADD_|hip::device|{_ENABLES_LANGUAGE}"
)
_NAMES_A_SOURCE = re.compile(r"(?<!version)\.(cu|hip)\b")
_PYTHON_COMPILES = re.compile(r"ext_modules|Extension\(")
_SETUP_RUNS_COMMANDS = re.compile(r"build_ext|cmdclass|subprocess|os\.system")
_MOST_FOLDERS = 20000
_LARGEST_SCRIPT = 1 << 20


class Survey(NamedTuple):
    device_sources: Sequence[str] = ()
    scripts: Mapping[str, str] = {}  # the text of each build file, by its path below the top of the source
    metadata: Mapping[str, str] = {}  # likewise for PKG-INFO and the other files that state requirements

    def mentions(self, pattern: str) -> bool:
        return any(re.search(pattern, text) for text in self.scripts.values())

    @property
    def may_get_kernels(self) -> bool:
        """Whether the scripts compile kernels, even ones that are generated, fetched or kept in third_party."""
        names_sources = self.mentions(_NAMES_A_SOURCE.pattern) and _compiles_kernels(self.scripts)
        return bool(self.device_sources) or names_sources or self.mentions(_ENABLES_LANGUAGE)


def is_aside(folder_name: str) -> bool:
    return folder_name.startswith(".") or folder_name.lower() in table("cuda")["folders_not_built"]


def _files(folder: str) -> Iterator[str]:
    for _, (parent, children, names) in zip(range(_MOST_FOLDERS), os.walk(folder)):
        children[:] = sorted(child for child in children if not is_aside(child))
        yield from (os.path.join(parent, name) for name in sorted(names))


def _is_build_file(path: str) -> bool:
    return bool(_BUILD_FILE.fullmatch(os.path.basename(path)))


@cache
def build_files(folder: str) -> list[str]:
    """Returns the project's build files, without those that CMake generated."""
    paths = list(_files(folder))
    generated = tuple(path.removesuffix("CMakeCache.txt") for path in paths if path.endswith("/CMakeCache.txt"))
    generated = tuple(folder for folder in generated if not os.path.exists(f"{folder}CMakeLists.txt"))
    return [path for path in paths if _is_build_file(path) and not path.startswith(generated)]


def survey(*paths: str) -> Survey:
    """Surveys directories, source archives, wheels and single sources together."""
    parts = list(map(_survey_one, paths))
    return Survey(
        [source for part in parts for source in part.device_sources],
        {name: text for part in reversed(parts) for name, text in part.scripts.items()},
        {name: text for part in reversed(parts) for name, text in part.metadata.items()},
    )


def _survey_one(path: str) -> Survey:
    if path.endswith(SUFFIXES):
        return Survey([path])
    if os.path.isdir(path):
        names = [os.path.relpath(file, path) for file in _files(path)]
        found = _survey_of(names, lambda name: read_text(os.path.join(path, name)))
        return found._replace(device_sources=[os.path.join(path, name) for name in found.device_sources])
    return _survey_archive(path) if re.search(r"\.(tar\.\w+|tgz|zip|whl)$", path) else Survey()


def _survey_of(names: Iterable[str], read: Callable[[str], str]) -> Survey:
    sources, scripts, metadata = [], {}, {}
    for name in names:
        if name.endswith(SUFFIXES):
            sources.append(name)
        elif _is_build_file(name):
            scripts[name] = read(name)
        elif _METADATA_FILE.fullmatch(name):
            metadata[name] = read(name)
    return Survey(sources if sources and _compiles_kernels(scripts) else [], scripts, metadata)


def _compiles_kernels(texts: Mapping[str, str]) -> bool:
    """Whether the build files compile kernels. A JIT package names nvcc too, but its setup.py builds nothing."""
    scripts = [text for path, text in texts.items() if path.endswith(".py")]
    others = [text for path, text in texts.items() if not path.endswith(".py")]
    setups = [text for path, text in texts.items() if os.path.basename(path) == "setup.py"]
    builds = any(map(_PYTHON_COMPILES.search, scripts)) or any(map(_SETUP_RUNS_COMMANDS.search, setups))
    names_a_compiler = any(map(_COMPILES_KERNELS.search, others + scripts if builds else others))
    return names_a_compiler or any(map(_NAMES_A_SOURCE.search, [*others, *filter(_PYTHON_COMPILES.search, scripts)]))


def _survey_archive(path: str) -> Survey:
    import tarfile
    import zipfile
    import zlib

    texts: dict[str, str] = {}

    def keep(member: str, file: IO[bytes]) -> None:
        parts = member.removeprefix("./").split("/")
        name = "/".join(parts if path.endswith(".whl") else parts[1:] or parts)
        is_script = _is_build_file(name) and not path.endswith(".whl")  # nothing in a wheel is built
        if not any(map(is_aside, name.split("/")[:-1])) and (is_script or not _is_build_file(name)):
            is_needed = is_script or _METADATA_FILE.fullmatch(name)
            texts[name] = file.read(_LARGEST_SCRIPT).decode(errors="replace") if is_needed else ""

    try:
        if path.endswith((".zip", ".whl")):
            with zipfile.ZipFile(path) as zipped:
                for name in zipped.namelist():
                    keep(name, zipped.open(name))
        else:
            with tarfile.open(path) as tarred:
                for member in tarred:
                    if member.isfile() and (file := tarred.extractfile(member)):
                        keep(member.name, file)
    except (OSError, EOFError, RuntimeError, zlib.error, tarfile.TarError, zipfile.BadZipFile):
        return Survey()  # the build will say what is wrong with it
    return _survey_of(texts, texts.__getitem__)
