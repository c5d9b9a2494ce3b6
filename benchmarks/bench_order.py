"""Builds real projects twice in one directory, plainly and with torchhooks, and compares their objects.

The compilers are wrapped, to log their real runs and to save time with -O0. RECIPES="name ..." selects projects.
"""

import hashlib
import os
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import provision
from bench_projects import PROJECTS
from easybuild_site import HOOKS, easyconfig, make_site
from lab import run, write
from measure import TORCHHOOKS

WITH_MAKEFILES = ("re2", "sentencepiece", "yaml-cpp")
# Each release, its import name, and code that uses it with `x`, a random tensor.
EXTENSIONS = {
    "torchmaxflow==0.0.7": ("torchmaxflow", "assert torchmaxflow.maxflow(x[:, :1], x, 1, 1).shape == (1, 1, 5, 3)"),
    "quad_iou==0.2.0": (
        "quad_iou",
        "square = torch.tensor([[[0.0, 0], [1, 0], [1, 1], [0, 1]]]); "
        "assert quad_iou.calculate_iou(square, square) > 0.99",
    ),
    # It has use_ninja=False.
    "torch-points-kernels==0.7.0": (
        "torch_points_kernels",
        "assert torch_points_kernels.knn(x[0], x[0], 1)[1].sum() == 0",
    ),
    # It has three extensions.
    "torch_spline_conv==1.2.2": (
        "torch_spline_conv",
        "size = torch.full([5], 3); basis, _ = torch_spline_conv.spline_basis(x[0, 0].T, size, (size > 0).byte(), 1); "
        "assert abs(basis.sum() - 3) < 1e-4",
    ),
    "FastGeodis==1.0.5": (
        "FastGeodis",
        "assert FastGeodis.generalised_geodesic2d(x, 0 * x[:, :1], 1e10, 1).sum() == 0",
    ),
}
BEFORE_PIP = {"torch-points-kernels": 'CFLAGS="$CFLAGS -include memory" '}  # it does not compile with GCC 12 otherwise
FOR_IMPORTS = ("numba==0.58.1", "llvmlite==0.41.1")  # torch-points-kernels needs these
COMPILER = r"""#!/bin/sh
for word; do
    case $previous in -c) source=$word ;; -o) output=$word ;; esac
    previous=$word
done
[ -n "$source" ] || exec /usr/bin/{name} "$@"
printf '%s\t%s\t%s\n' "$PWD" "$source" "$output" >> {log}
exec /usr/bin/{name} "$@" -O0 -g0
"""


class Build(NamedTuple):
    status: int
    output: str
    objects: dict  # the digest of each
    runs: Counter  # of the compiler, for each source of those objects


class Compilers:
    def __init__(self, home):
        self.bin, self.log = home / "bin", write(home / "log", "")
        for name in ("gcc", "g++", "cc", "c++"):
            write(self.bin / name, COMPILER.format(name=name, log=shlex.quote(str(self.log)))).chmod(0o755)

    def take(self, result):
        """Describes the build that has just ended. Configure checks do not count, as they leave no object."""
        lines = (line.split("\t") for line in self.log.read_text().splitlines())
        compiled = [(Path(folder, source).resolve(), Path(folder, output)) for folder, source, output in lines]
        write(self.log, "")
        objects = {output: digest(output) for _, output in compiled if output.is_file()}
        sources = {source for source, output in compiled if output in objects}
        runs = Counter(source for source, _ in compiled if source in sources)
        return Build(result.returncode, result.stdout + (result.stderr or ""), objects, runs)


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def differing(one, other):
    return sorted(str(path) for path in one.keys() | other.keys() if one.get(path) != other.get(path))


def compare(label, plain, checked):
    if plain.status or checked.status or not plain.objects:
        print(f"{label}: no comparison; exits with {plain.status} plainly and with {checked.status} with torchhooks")
        print(plain.output[-2000:], checked.output[-2000:], sep="\n", flush=True)
        return
    first = re.search(r"torchhooks: compiling (\d+) .*first", checked.output)
    print(
        f"{label}: {len(plain.objects)} objects, {first[1] if first else 0} first;",
        f"not byte for byte the same: {differing(plain.objects, checked.objects) or 'none'};",
        f"compiled more often: {sorted(map(str, checked.runs - plain.runs)) or 'none'};",
        "findings:",
        sorted(set(re.findall(r"(?:error|warning)\[.*", checked.output))) or "none",
        flush=True,
    )


def cmake_project(scratch, compilers, name, suite):
    generator = "Unix Makefiles" if name in WITH_MAKEFILES else "Ninja"
    folder, prefix = scratch / name, scratch / "prefix"
    configure = ["cmake", "-G", generator, str(provision.debian_source(name, suite)), *PROJECTS[name, suite].split()]
    configure += ["-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=ON", f"-DCMAKE_INSTALL_PREFIX={prefix}"]
    command = ["sh", "-c", f"{shlex.join(configure)} && cmake --build . -j2"]
    where = {"cwd": folder, "CMAKE_PREFIX_PATH": prefix, "LD_LIBRARY_PATH": prefix / "lib"}
    where.update(CC=compilers.bin / "gcc", CXX=compilers.bin / "g++", XDG_STATE_HOME=scratch / "state")
    builds = []
    for launcher in ([], [*TORCHHOOKS, "run", "--"]):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        builds.append(compilers.take(run(*launcher, *command, **where)))
    compare(f"{name} ({generator})", *builds)
    run("cmake", "--install", ".", **where)  # re2 needs abseil


def extension(scratch, compilers, name, version):
    site, (module, code) = make_site(scratch / name), EXTENSIONS[f"{name}=={version}"]
    site.environment.update(
        PATH=f"{compilers.bin}:{site.environment['PATH']}", MAX_JOBS="2", XDG_STATE_HOME=str(scratch / "state")
    )
    imports = (f'prepend_path("PYTHONPATH", [[{provision.wheel(release)}]])' for release in FOR_IMPORTS)
    site.add_module("Python", "3", provision.debian_torch_python(), *imports)
    site.add_module("PyTorch", "2.6.0", provision.wheel("pybind11==2.10.4") / "pybind11")  # for torch's headers
    source = Path(shutil.copy(provision.source_release(name, version), site.home / "sources"))
    log = site.home / "pip.log"  # pip hides the output of a build that works
    parameters = {"sources": [source.name], "options": {"modulename": module}, "installopts": f"--log {log}"}
    recipe = easyconfig(site, "PythonPackage", name, version, preinstallopts=BEFORE_PIP.get(name, ""), **parameters)
    prefix, builds, installed, uses = site.home / "software" / name / version, [], [], []
    for hooks in ([], [HOOKS]):
        for folder in (site.home / "build", prefix):
            shutil.rmtree(folder, ignore_errors=True)
        write(log, "")
        result = site.eb(recipe, *hooks, "--rebuild", "--disable-cleanup-builddir", TORCHHOOKS_MODE="fail")
        result.stdout += log.read_text(errors="replace")
        builds.append(compilers.take(result))
        # Bytecode holds the time at which it was installed.
        files = (path for path in prefix.glob("lib/**/*") if path.is_file() and path.suffix != ".pyc")
        installed.append({path.relative_to(prefix): digest(path) for path in files})
        uses.append(site.python(name, f"import torch, {module}; x = torch.rand(1, 2, 5, 3); {code}").returncode)
    compare(f"{name} {version}", *builds)
    if all(installed):
        changed = differing(*installed) or "none"
        print(f"  its use exits with {uses}; installed files that differ: {changed}", flush=True)


def main(scratch):
    compilers, wanted = Compilers(scratch / "compilers"), os.environ.get("RECIPES", "").split()
    for name, suite in PROJECTS:
        if name in wanted or not wanted:
            cmake_project(scratch, compilers, name, suite)
    for name, version in (release.split("==") for release in EXTENSIONS):
        if name in wanted or not wanted:
            extension(scratch, compilers, name, version)
