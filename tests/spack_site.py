"""A private configuration, store and repository for the `spack` on PATH. Nothing is fetched."""

import hashlib
import json
import os
import platform
import re
import shutil
import sys
import tarfile
from pathlib import Path

import provision
from lab import run, write
from provision import call

TOOLS = [
    "gcc",
    "gcc-runtime",
    "glibc",
    "compiler-wrapper",
    "cmake",
    "gmake",
    "python",
    "python-venv",
    "py-pip",
    "py-wheel",
    "py-setuptools",
]


def version_of(*command):
    return re.search(r"\d+(\.\d+)+", call(*command))[0]


class SpackSite:
    def __init__(self, home, standins):
        self.home = home
        self.release = call("spack", "--version").split()[0]
        self.is_legacy = self.release.startswith("0.")
        # The experimental installer of Spack 1.1 prints no log, keeps a failed prefix and lacks many options.
        self.has_early_installer = self.release.startswith("1.1.") and os.environ.get("TEST_SPACK_INSTALLER") == "new"
        self.builtin = self.indexed = self.pruned_builtin("tools")
        self.repository = home / "spack_repo/trial"
        self._configure("repo", {"namespace": "trial", **({} if self.is_legacy else {"api": "v2.0"})}, self.repository)
        self._configure(
            "config",
            {
                "install_tree": {"root": str(home / "store")},
                "build_stage:": [str(home / "stage")],
                **({"installer": os.environ["TEST_SPACK_INSTALLER"]} if "TEST_SPACK_INSTALLER" in os.environ else {}),
                "misc_cache": str(home / "index"),
                "source_cache": str(home / "sources"),
                # A recipe that would download something fails instead.
                **({} if self.is_legacy else {"url_fetch_method": "curl --proto =file"}),
            },
        )
        self._configure("bootstrap", {"enable": False})
        self.use_mirror(None)
        self.use_repositories(trial=self.repository)
        self.externals = self._externals(standins)
        self._configure("packages", self.externals)
        for name in ("re2", "abseil", "gloo"):
            self.add_package(f"mini-{name}", "BundlePackage", None)
        if self.is_legacy:
            self.spack("compiler", "find", "/usr/bin")
        elif not (self.builtin / "packages/compiler_wrapper/cc.sh").exists():
            self._use_local_compiler_wrapper()

    def _use_local_compiler_wrapper(self):
        """Newer builtin recipes download the script. Spack's own checkout still holds one."""
        script = next(Path(call("spack", "location", "--spack-root").strip()).glob("var/**/compiler_wrapper/cc.sh"))
        checksum = hashlib.sha256(script.read_bytes()).hexdigest()
        lines = [
            "from spack.package import *",
            "from spack_repo.builtin.packages.compiler_wrapper import package as builtin",
            "class CompilerWrapper(builtin.CompilerWrapper):",
            f"    version('1.0.1', url={script.as_uri()!r}, sha256={checksum!r}, expand=False, preferred=True)",
        ]
        write(self.repository / "packages/compiler_wrapper/package.py", "\n".join(lines))

    def pruned_builtin(self, label, *names):
        folder = self.home / label / "spack_repo/builtin"
        call("spack", "python", Path(__file__).with_name("spack_pruning.py"), folder, *TOOLS, *names)
        return folder

    def _configure(self, section, content, folder=None):
        # JSON is YAML, except that a key ending in a colon, which overrides, is written with two.
        text = re.sub(r'"(\w+):":', r"\1::", json.dumps({section: content}, indent=1))
        write((folder or self.home / "config") / f"{section.rstrip(':')}.yaml", text)

    def use_repositories(self, **first):
        builtin = first.pop("builtin", self.builtin)
        repositories = {name: str(path) for name, path in {**first, "builtin": builtin}.items()}
        if builtin != self.indexed:  # Spack keeps an index by namespace, not by folder
            shutil.rmtree(self.home / "index", ignore_errors=True)
            self.indexed = builtin
        self._configure("repos:", list(repositories.values()) if self.is_legacy else repositories)

    def _spare_the_solver(self):
        """The tools are external. Ruling out all that they could depend on takes a solve from 20 s to 2 s."""
        builtin, trial = ({path.name for path in top.glob("packages/*")} for top in (self.builtin, self.repository))
        folders = builtin - trial if self.indexed == self.builtin else ()
        names = {folder.lstrip("_").replace("_", "-") for folder in folders} - set(TOOLS)
        self._configure("packages", {name: {"buildable": False} for name in names}, self.home / "solver")
        if not self.is_legacy:
            self._configure("concretizer", {"static_analysis": True}, self.home / "solver")

    def _externals(self, standins):
        tools = provision.plain_python()
        # Spack looks for pip in the layout of the external Python, and Debian's own has local/lib/*/dist-packages.
        call(sys.executable, "-m", "venv", "--without-pip", self.home / "python")
        found = {
            "cmake": (version_of("/usr/bin/cmake", "--version"), "/usr"),
            "gmake": (version_of("make", "--version"), "/usr"),
            "python": (platform.python_version(), self.home / "python"),
            **{f"mini-{name.lower()}": ("1.0", standins / name) for name in ("RE2", "Abseil", "gloo")},
        }
        for name in ("pip", "wheel", "setuptools"):
            found[f"py-{name}"] = (
                version_of(tools / "bin/python", "-c", f"import {name}; print({name}.__version__)"),
                tools,
            )
        packages = {
            name: {"externals": [{"spec": f"{name}@{version}", "prefix": str(prefix)}], "buildable": False}
            for name, (version, prefix) in found.items()
        }
        if not self.is_legacy:
            compilers = {"c": "/usr/bin/gcc", "cxx": "/usr/bin/g++", "fortran": "/usr/bin/gfortran"}
            spec = f"gcc@{version_of('/usr/bin/gcc', '-dumpfullversion')} languages=c,c++,fortran"
            packages["gcc"] = {
                "externals": [{"spec": spec, "prefix": "/usr", "extra_attributes": {"compilers": compilers}}]
            }
        return packages

    def use_mirror(self, folder):
        self._configure("mirrors:", {"local": folder.as_uri()} if folder else {})

    def declare_external(self, spec, prefix):
        entry = {"externals": [{"spec": spec, "prefix": str(prefix)}], "buildable": False}
        self._configure("packages", {**self.externals, spec.partition("@")[0]: entry})

    def allow_building(self, name):
        self._configure("packages", {key: value for key, value in self.externals.items() if key != name})

    def add_package(self, name, bases, source, *body, after="", version="1.0"):
        lines = ["import os", "from spack.package import *"]
        lines += ["from torchhooks.spack import TorchHooksMixin"] * ("TorchHooksMixin" in bases)
        systems = "spack" if self.is_legacy else "spack_repo.builtin"
        lines += [
            f"from {systems}.build_systems.{module} import {names}"
            for module, names in (
                ("cmake", "CMakePackage, CMakeBuilder"),
                ("python", "PythonPackage"),
                ("bundle", "BundlePackage"),
                ("generic", "Package"),
            )
        ]
        lines.append(f"class {name.title().replace('-', '')}({bases}):")
        if source:
            archive = self.home / f"{name}-{version}.tar.gz"
            with tarfile.open(archive, "w:gz") as packed:
                packed.add(source, name)
            checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
            body = (
                f"url = {archive.as_uri()!r}",
                f"version({version!r}, sha256={checksum!r})",
                "depends_on('c', type='build')",
                "depends_on('cxx', type='build')",
                *body,
            )
        else:
            body = ("version('1.0')", *body)
        folder = name if self.is_legacy else name.replace("-", "_")
        return write(
            self.repository / f"packages/{folder}/package.py",
            "\n".join([*lines, *(f"    {line}" for line in body), after]),
        )

    def spack(self, *arguments, launcher=(), **variables):
        private = {"SPACK_USER_CONFIG_PATH": self.home / "config", "SPACK_USER_CACHE_PATH": self.home / "cache"}
        private["GIT_ALLOW_PROTOCOL"] = "file"
        # The new installer of Spack 1.1 polls its input, which must therefore be a pipe that stays open.
        launcher = [*launcher, "sh", "-c", '[ -p input ] || mkfifo input; exec spack "$@" <>input', "-"]
        self._spare_the_solver()
        scopes = ["-C", self.home / "solver", "-C", self.home / "config"]
        result = run(*launcher, *scopes, *arguments, cwd=self.home, **private, **variables)
        result.output = result.stdout + result.stderr
        for log in map(Path, re.findall(r"^\S+: (/\S+)$", result.stderr, re.M) if self.has_early_installer else ()):
            result.output += log.read_text() if log.is_file() else ""
        return result

    def is_absent(self, name):
        return self.spack("find", name).returncode != 0 and (self.has_early_installer or self.prefix(name) is None)

    def prefix(self, name):
        found = list(self.home.glob(f"store/**/{name}-[0-9]*/.spack/spec.json"))
        return Path(found[0]).parent.parent if found else None
