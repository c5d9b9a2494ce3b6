"""Every command that the README and the docs show is run as written, among the files that it names."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import provision
from cmake_project import Project, ops
from decayed_site import make_decayed_site
from easybuild_site import (
    RE2,
    add_cmake_source,
    add_probe,
    assert_built,
    easyconfig,
    stocked_site,
)
from lab import Lab, distribution, run, uses, write
from provision import CHECKOUT
from python_site import PythonSite, constructor
from small_site import EXAMPLES
from torchhooks.shipped import shipped_path

_BLOCK = re.compile(r"^```(sh|console)\n(.*?)^```", re.M | re.S)
# Commands in running text, but for those with a placeholder such as LOG, and for mere names of commands.
_INLINE = re.compile(r"`((?:\w+=\w+ )?torchhooks (?:site|path)\b[^`]*)`")
# .ci/run runs make and test_packaging.py installs the package. test_spack.py runs Spack where there is one, and
# test_slurm.py, test_exercises.py and test_verify.py start verify under the launchers.
_RUN_ELSEWHERE = re.compile(r"make |python3 -m pip install \.|spack |PATH=/path/to/spack|srun |torchrun |mpiexec ")


def documented():
    """Each command, with the codes that its shown output has."""
    found = {}
    for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]:
        text = page.read_text()
        found.update(dict.fromkeys(_INLINE.findall(text), ()))
        for kind, block in _BLOCK.findall(text):
            lines = [line.partition(" #")[0].strip() for line in block.splitlines()]
            if kind == "console":
                found[lines[0].removeprefix("$ ")] = tuple(re.findall(r"error\[[\w-]+\]|8\.0;9\.0\+PTX|-fPIC", block))
            else:
                found.update(dict.fromkeys(lines, ()))
    return {command: shown for command, shown in found.items() if not _RUN_ELSEWHERE.match(command)}


def with_easybuild(lab, standins, command):
    site = stocked_site(lab.home / "site", standins)
    site.environment["EASYBUILD_HOOKS"] = shipped_path("hooks")
    if "vLLM" in command:
        site.environment["EASYBUILD_ROBOT_PATHS"] = f"{sys.prefix}/easybuild/easyconfigs"
    elif "upstream" in command:
        recipe = easyconfig(
            site,
            "CMakeMake",
            "torchtext",
            sources=add_cmake_source(site, "torchtext", ops("re2")),
            builddependencies=RE2,
        )
        recipe.write_text(recipe.read_text().replace("'dirs'", "\n                      'dirs'").replace(", \n", ",\n"))
        assert_built(site.eb(recipe))
        site.environment["EBROOTTORCHTEXT"] = str(site.home / "software/torchtext/1.0")
        if command.startswith("eb"):
            site.torchhooks("export", site.environment["EBROOTTORCHTEXT"], "--to", "upstream")
    else:
        name = "torchvision" if "torchvision" in command else "my"
        add_probe(site, name)
        easyblock = "TorchExtension" if "easyblocks" in command else "PythonPackage"
        recipe = easyconfig(site, easyblock, name, sources=[f"{name}-1.0.tar.gz"])
        if "--module-only" in command:
            assert_built(site.eb(recipe))
            site.module_file(name).unlink()
    return site.home, site.environment


def with_modules(lab):
    (lab.home / "images").mkdir()
    (lab.home / "images/rocky10").symlink_to("/")
    # test_slurm.py has the real one. Slurm's part is to run the command once for each index of the array.
    sbatch = "for word; do case $word in --array=*) last=${word##*-};; --wrap=*) job=${word#*=};; esac; done\n"
    write(
        lab.home / "bin/sbatch",
        f'#!/bin/sh\n{sbatch}for i in $(seq 0 $last); do SLURM_ARRAY_TASK_ID=$i sh -c "$job"; done; echo 1',
    ).chmod(0o755)
    return lab.home, {**make_decayed_site(lab.home), "PATH": f"{lab.home}/bin:{os.environ['PATH']}"}


def with_a_project(lab, command):
    if "cmake -B" in command:
        archive = Lab(lab.home).compile("count.o", "int n; int count(void) { return n; }", "-c", "-fno-PIC")
        provision.call("ar", "rcs", lab.home / "libcount.a", archive)
        Project(lab.home, ops(str(lab.home / "libcount.a")), 'extern "C" int count(); int f() { return count(); }')
        return lab.home, {}
    if "pip install" in command:
        write(lab.home / "project/setup.py", "import setuptools; setuptools.setup(name='p', version='1')")
        return lab.home / "project", {
            "PATH": f"{provision.plain_python()}/bin:{os.environ['PATH']}",
            "PIP_TARGET": lab.home / "target",
        }
    project = shutil.copytree(EXAMPLES / "cudaop", lab.home / "project")
    flags = {"cxx": [], "nvcc": ["-gencode=arch=compute_80,code=sm_80"]}
    own_list = f'CUDAExtension("cudaop._ops", ["ops.cpp", "kernel.cu"], extra_compile_args={flags})'
    write(project / "setup.py", re.sub(r'CUDAExtension\(".*', own_list, (project / "setup.py").read_text()))
    return project, {
        "PATH": f"{provision.cuda_torch()}/bin:{os.environ['PATH']}",
        "CUDA_HOME": provision.cuda_toolkit(),
    }


def with_packages(lab):
    venv = PythonSite(lab)
    (lab.home / ".venv").symlink_to("venv")
    venv.module("fastop/_C", constructor("raise(SIGSEGV)"))
    venv.package("fastop", "from . import _C")
    failure = "CMake Error at third_party/CMakeLists.txt:8 (add_subdirectory):\n  The source directory\n\n"
    failure += "    /b/third_party/re2\n\n  does not contain a CMakeLists.txt file.\n"
    write(lab.home / "easybuild-torchtext-0.14.1.log", failure)
    write(lab.home / "new.log", "FAILED test_nn.py::TestNN::test_pad - AssertionError\ntest_nn 1/1 failed!\n")
    write(lab.home / "old.log", "test_ops 1/1 failed! Received signal: SIGSEGV\n")
    return venv


def scene_for(command, lab, standins):
    """Returns the working directory and the variables."""
    if re.search(r"\beb |preflight|torchhooks export", command):
        return with_easybuild(lab, standins, command)
    if "torchhooks site" in command:
        return with_modules(lab)
    if "torchhooks run" in command:
        return with_a_project(lab, command)
    if "torchhooks verify" in command:
        return lab.home, {"PATH": f"{provision.cuda_torch()}/bin:{os.environ['PATH']}"}
    venv = with_packages(lab)
    if "doctor" in command:
        files = (
            venv.module("torchtext/_C", uses("_ZN3c104goneEv"), venv.torch()),
            venv.package("torchtext", "import torch\nfrom . import _C"),
        )
        distribution(venv.folder, "torchtext", "0.16.2", *files, requires=["torch==2.1.2"])
        distribution(venv.folder, "torch", "2.14.1")
    return lab.home, {"PATH": f"{venv.prefix}/bin:{os.environ['PATH']}", "EBROOTTORCHVISION": venv.prefix}


@pytest.mark.parametrize(("command", "shown"), documented().items(), ids=list(documented()))
def test_a_command_runs_as_written(lab, standins, command, shown):
    folder, variables = scene_for(command, lab, standins)
    tools = lab.home / "tools"
    tools.mkdir()
    for name in ("torchhooks", "eb"):
        (tools / name).symlink_to(Path(sys.prefix, "bin", name))
    variables = {
        **variables,
        "PATH": f"{tools}:{variables.get('PATH', os.environ['PATH'])}",
        "EB_PYTHON": sys.executable,
    }
    result = run("bash", "-ec", command, cwd=folder, **variables)
    said = result.stdout + result.stderr
    finds_faults = any(each != "8.0;9.0+PTX" for each in shown) or re.search(
        r"torchhooks site(?!.*--exit-zero)", command
    )
    assert result.returncode == bool(finds_faults) and "Traceback" not in said and "not-audited" not in said, said
    assert [each for each in shown if each not in said] == [], said
