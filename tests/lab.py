"""Builds small real libraries, and asks the real loader and torchhooks about them."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import torchhooks
from provision import call
from reports import validate_output

# Root, too, then has to obey the modes of files.
WITHOUT_PRIVILEGES = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
HOST_SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
static int show(struct dl_phdr_info *info, size_t size, void *data) { puts(info->dlpi_name); return 0; }
int main(int count, char **paths) {
  for (int i = 1; i < count; i++) {
    int global = paths[i][0] == '+';
    if (!dlopen(paths[i] + global, RTLD_NOW | (global ? RTLD_GLOBAL : 0))) return fputs(dlerror(), stderr), 1;
  }
  return dl_iterate_phdr(show, 0);
}
"""
MODULE_SOURCE = """
#include <Python.h>
{code}
static struct PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}", NULL, -1, NULL}};
PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModule_Create(&definition); }}
"""


def environment(**variables):
    dropped = ("LD_", "TORCHHOOKS_", "CMAKE_", "PYTHONPATH", "TORCH_CUDA", "CUDA_HOME", "NO_COLOR")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return {**kept, **{name: str(value) for name, value in variables.items()}}


def run(*command, cwd=None, stdin=None, **variables):
    options = {"capture_output": True, "text": True, "errors": "surrogateescape", "timeout": 1200}
    result = subprocess.run(list(map(str, command)), env=environment(**variables), cwd=cwd, input=stdin, **options)
    validate_output(result.stdout)
    return result


def cli(*arguments, **options):
    result = run(sys.executable, "-m", "torchhooks", *arguments, **options)
    assert "Traceback" not in result.stderr and "internal-error" not in result.stdout + result.stderr, result
    return result


def cli_without_privileges(*arguments, **options):
    return run(*WITHOUT_PRIVILEGES, sys.executable, "-m", "torchhooks", *arguments, **options)


def is_running(mark):
    return run("pgrep", "-f", mark).returncode == 0


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--format", "json", **options).stdout)


def audit(paths, variables=None, **options):
    report = torchhooks.audit(paths, environment=environment(**variables or {}), **options)
    bugs = [finding.extra["traceback"] for finding in report.findings if finding.code == "internal-error"]
    assert not bugs, bugs[0]
    return report


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


def verdicts(report):
    return sorted((finding.severity, finding.code) for finding in report.findings)


def only_error(report, code):
    assert [finding.code for finding in errors(report)] == [code], report.to_json()
    return errors(report)[0]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def defines(*names):
    return "".join(f"int {name}(void) {{ return 1; }}\n" for name in names)


def uses(*names):
    return "".join(f"int {name}(void); int use_{name}(void) {{ return {name}(); }}\n" for name in names)


def runpath(*folders):
    return "-Wl,--enable-new-dtags,-rpath," + ":".join(map(str, folders))


def rpath(*folders):
    return "-Wl,--disable-new-dtags,-rpath," + ":".join(map(str, folders))


def distribution(site, name, version, *files, tag="manylinux_2_28_x86_64", requires=(), installer="pip", url=None):
    """Records the files as pip would."""
    folder = site / f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    write(folder / "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
    write(folder / "WHEEL", f"Wheel-Version: 1.0\nTag: cp311-cp311-{tag}\n")
    write(folder / "INSTALLER", f"{installer}\n")
    write(folder / "RECORD", "".join(f"{os.path.relpath(path, site)},,\n" for path in files))
    if url:
        write(folder / "direct_url.json", json.dumps({"url": url}))


class Lab:
    def __init__(self, home, compiler="gcc"):
        self.home, self.compiler = Path(home), compiler

    def compile(self, name, code, *options, cxx=False):
        output = self.home / name
        output.parent.mkdir(parents=True, exist_ok=True)
        command = ["g++", "-xc++"] if cxx else [self.compiler, "-xc"]
        call(*command, "-", "-xnone", "-fPIC", "-Wl,--no-as-needed", "-o", output, *options, input=code)
        return output

    def library(self, name, code="", *options, cxx=False, versions=None):
        if versions:
            options = (*options, f"-Wl,--version-script={write(self.home / 'versions.map', versions)}")
        return self.compile(name, code, "-shared", f"-Wl,-soname,{Path(name).name}", *options, cxx=cxx)

    def archive(self, name, *members, cxx=False):
        objects = [
            self.compile(f"objects/{Path(name).stem}{i}.o", code, "-c", cxx=cxx) for i, code in enumerate(members)
        ]
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        call("ar", "rcs", self.home / name, *objects)
        return self.home / name

    def program(self, name, code="", *options):
        return self.compile(name, code + "int main(void) { return 0; }", "-Wl,--allow-shlib-undefined", *options)

    def module(self, name, code="", *options, cxx=False):
        source = MODULE_SOURCE.format(name=Path(name).name.partition(".")[0], code=code)
        return self.compile(name, source, "-shared", f"-I{sysconfig.get_path('include')}", *options, cxx=cxx)

    def host(self):
        path = self.home.parent / f"host-{self.compiler}"
        return path if path.exists() else self.compile(path, HOST_SOURCE, "-ldl")

    def dlopen(self, *paths, **variables):
        return run(self.host(), *paths, **variables)

    def imports(self, module, before="", **variables):
        """What the real Python says: nothing if the import works."""
        code = f"{before}\nimport {module.name.partition('.')[0]}"
        return run(sys.executable, "-c", code, cwd=module.parent, **variables).stderr
