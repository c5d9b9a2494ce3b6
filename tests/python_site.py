"""A virtual environment with small real packages, on which the real import and the audit are both asked."""

import sysconfig
import venv
from dataclasses import replace

from lab import audit, defines, environment, errors, run, runpath, write
from torchhooks.auditing.reporting import report_on
from torchhooks.auditing.request import Provenance, Request
from torchhooks.settings.layers import Settings

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
OPENS = "import ctypes, os, sys\nhere = __path__[0]\n"


def constructor(code):
    headers = "".join(f"#include <{name}.h>\n" for name in ("signal", "stdio", "stdlib"))
    return f"{headers}__attribute__((constructor)) static void start(void) {{ {code}; }}\n"


class PythonSite:
    def __init__(self, lab):
        self.lab, self.prefix = lab, lab.home / "venv"
        venv.create(self.prefix, symlinks=True)
        self.python, self.folder = self.prefix / "bin/python", next(self.prefix.glob("lib/python*/site-packages"))

    def package(self, name, source=""):
        return write(self.folder / name / "__init__.py", source + "\n")

    def module(self, name, code="", *options, suffix=SUFFIX, **more):
        return self.lab.module(self.folder / f"{name}{suffix}", code, *options, **more)

    def library(self, name, code="", *options, **more):
        return self.lab.library(self.folder / name, code, *options, **more)

    def gone(self, name="libgone.so"):
        """A library that defines f, and is on no search path."""
        return self.lab.library(f"gone/{name}", defines("f"))

    def torch(self, *global_deps, source=None, cuda=None):
        """It loads as the real one does. Returns its libc10."""
        write(self.folder / "torch/version.py", f"__version__ = '2.6.0'\ncuda = {cuda!r}\n")
        opens = OPENS + "ctypes.CDLL(here + '/lib/libtorch_global_deps.so', ctypes.RTLD_GLOBAL)"
        self.package("torch", (source or opens) + "\nfrom . import _C")
        self.library("torch/lib/libtorch_global_deps.so", "", *global_deps, runpath("$ORIGIN"))
        c10 = self.library("torch/lib/libc10.so")
        self.module("torch/_C", "", c10, runpath("$ORIGIN/lib"))
        return c10

    def record(self, name="p", requires=()):
        """Makes all that is installed under this name a prebuilt wheel."""
        files = [path.relative_to(self.folder) for path in self.folder.glob(f"{name}*/**/*") if path.is_file()]
        folder = self.folder / f"{name}-1.0.dist-info"
        write(folder / "RECORD", "".join(f"{path},,{(self.folder / path).stat().st_size}\n" for path in files))
        write(folder / "WHEEL", "Tag: cp3-none-manylinux_2_28_x86_64\n")
        write(folder / "METADATA", f"Name: {name}\n" + "".join(f"Requires-Dist: {line}\n" for line in requires))

    def runs(self, statement="import p", **variables):
        return run(self.python, "-B", "-c", statement, **variables).returncode == 0

    def audit(self, confirm=False, variables=None, settings=None, **options):
        config = write(self.lab.home / "settings.toml", settings) if settings else None
        return audit(self.prefix, variables, python=self.python, confirm=confirm, config=config, **options)

    def in_a_build(self, provenance=Provenance.COMPILED, **options):
        request = Request([str(self.prefix)], environment(), Settings(), str(self.python), confirm=True, **options)
        return report_on({"": replace(request, provenance=provenance)}, Settings(), "easybuild")

    def codes(self, confirm=False, **options):
        return [finding.code for finding in errors(self.audit(confirm, **options))]

    def assert_works(self):
        assert self.runs()
        assert (self.codes(), self.codes(confirm=True)) == ([], [])

    def assert_broken(self, code, statement="import p"):
        assert not self.runs(statement)
        assert (self.codes(), self.codes(confirm=True)) == ([code], [code])
