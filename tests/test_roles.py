"""Whether the software needs a file: broken software never passes, and working software gets no error."""

import re

import pytest

from lab import audit, defines, distribution, errors, only_error, runpath, uses, verdicts, write
from provision import CHECKOUT, call
from python_site import OPENS

CALLS_DLOPEN = "void *dlopen(const char *, int); void *open_it(const char *name) { return dlopen(name, 1); }"
AT_FIRST_USE = OPENS + "def solve(name='solve'):\n    ctypes.CDLL(f'{here}/lib{name}.so')"


def test_only_the_table_gives_a_role():
    sources = (CHECKOUT / "src").rglob("*.py")
    writers = [path.name for path in sources if re.search(r"(?<!is )(?<!is not )\bRole\.[A-Z]", path.read_text())]
    assert sorted(writers) == ["fault.py", "roles.py"]


@pytest.mark.parametrize("content", [b"", bytes(9000), b"\x7fE"])
@pytest.mark.parametrize("name", ["lib/libsolo.so.1", "bin/solo"])
def test_a_binary_that_a_full_disk_left_blank(lab, name, content):
    path = write(lab.home / "prefix" / name, "")
    path.write_bytes(content), path.chmod(0o755)
    assert only_error(audit(lab.home / "prefix"), "unreadable-file").files == [str(path)]


def test_scripts_markers_and_samples_are_not_damage(lab):
    write(lab.home / "prefix/lib/libboth.so", "GROUP(liba.so libb.so)"), write(lab.home / "prefix/bin/.keep", "")
    write(lab.home / "prefix/bin/tool", "#!/bin/sh\n").chmod(0o755)
    write(lab.home / "prefix/share/samples/cut", "").write_bytes(b"\x7fELF\2\1\1")
    assert verdicts(audit(lab.home / "prefix")) == [("warning", "unreadable-file")]


@pytest.mark.parametrize(("source", "severity"), [("", "warning"), ("SOLVER = 'bin/solver'", "error")])
def test_a_recorded_program_that_is_gone(venv, source, severity):
    program = venv.lab.program(venv.folder / "p/bin/solver")
    licence = write(venv.folder / "p/LICENSE", "words " * 999)
    venv.package("p", source), venv.record()
    program.unlink(), licence.unlink()
    (finding,) = venv.audit().findings
    assert (finding.severity, finding.files) == (severity, [str(program)]) and "reinstall p 1.0" in finding.fix


def test_a_recorded_plugin_that_is_gone_and_that_nothing_names(venv):
    plugin = venv.library("p/plugins/smiles.so")
    venv.module("p/m"), venv.package("p", "from . import m"), venv.record()
    plugin.unlink()
    assert verdicts(venv.audit(confirm=True)) == [("warning", "missing-library")]


def test_requirements_that_apply_and_are_not_met(venv):
    distribution(venv.folder, "old", "1.0"), distribution(venv.folder, "fine_one", "2.1.2a0+git1")
    others = ["Fine-One==2.1.2", "plot; extra == 'all'", "winonly; sys_platform == 'win32'"]
    venv.package("p"), venv.record(requires=["box", "old>=2", *others])
    report = venv.audit()
    assert verdicts(report) == [("warning", "missing-dependency"), ("warning", "version-conflict")]
    assert "requires box" in report.findings[0].summary and "old>=2, and gets old 1.0" in report.findings[1].summary


@pytest.mark.parametrize("source", ["from . import _C", "from .core import _C", "import p_cuda"])
def test_a_part_that_was_never_built(venv, source):
    distribution(venv.folder, "p", "1", venv.package("p", source), venv.package("tools", "from . import nothing"))
    assert not venv.runs()
    for report in (venv.audit(confirm=True), venv.in_a_build()):
        assert "a part of its own package" in only_error(report, "missing-dependency").summary


@pytest.mark.parametrize("host", [False, True])
def test_a_wheels_library_that_is_cut_off_from_its_own_dependency(venv, host):
    needed = venv.library("p.libs/libdep.so", defines("f") + CALLS_DLOPEN)
    venv.library("p/libsolve.so", uses("f"), needed, runpath("/old/prefix"))
    if host:  # it opens the dependency first, as ONNX Runtime does for its providers
        venv.module("p/m", CALLS_DLOPEN + 'const char *first = "libdep.so";')
    venv.package("p", AT_FIRST_USE), venv.record()
    assert not venv.runs("import p; p.solve()")
    assert venv.codes() == venv.codes(confirm=True) == ([] if host else ["missing-library"])


def test_a_wheels_plugin_that_has_lost_a_common_library(venv):
    venv.library("p/plugins/smiles.so", uses("f"), venv.gone())
    venv.module("p/m"), venv.package("p", "from . import m"), venv.record()
    assert verdicts(venv.audit(confirm=True)) == [("warning", "missing-library")]


def test_a_build_whose_only_library_cannot_load(venv):
    library = venv.lab.library(venv.prefix / "lib/libonly.so", uses("f"), venv.gone())
    assert venv.lab.dlopen(library).returncode != 0
    assert "libgone.so" in only_error(venv.in_a_build(), "missing-library").summary


def test_a_build_may_leave_a_guarded_module_that_its_package_does_without(venv):
    venv.module("p/core"), venv.module("p/extra", uses("f"), venv.gone())
    venv.package("p", "from . import core\ntry:\n    from . import extra\nexcept ImportError:\n    pass")
    assert venv.runs() and verdicts(venv.in_a_build()) == [("warning", "missing-library")]


def test_the_import_of_a_package_clears_nothing_that_it_opens_at_first_use(venv):
    venv.library("p/libsolve.so", uses("_ZN3c104goneEv"), venv.torch())
    venv.module("p/m"), venv.package("p", "import torch\nfrom . import m\n" + AT_FIRST_USE), venv.record()
    assert venv.runs()
    venv.assert_broken("abi-mismatch", "import p; p.solve()")


def test_a_stray_program_that_meets_an_older_copy_of_its_library(venv):
    core, older = venv.library("p/lib/libcore.so", defines("f")), venv.lab.library("system/libcore.so")
    venv.lab.program(venv.folder / "p/bin/shim", uses("f"), core)
    venv.module("p/m"), venv.package("p", "from . import m"), venv.record()
    assert venv.audit(confirm=True, variables={"LD_LIBRARY_PATH": older.parent}).findings == []


def test_a_back_end_that_meets_an_older_copy_of_its_library_on_the_system(lab):
    newer = lab.library("elsewhere/libz.so.1", defines("f"), versions="ZLIB_99 { f; };")
    back_end = lab.library("prefix/lib/libmath_zlib.so", uses("f"), newer)
    assert "ZLIB_99" in lab.dlopen(back_end).stderr
    assert verdicts(audit(lab.home / "prefix")) == [("warning", "library-too-old")]
    lab.program("prefix/bin/tool", "", back_end, runpath(back_end.parent))
    assert verdicts(audit(lab.home / "prefix")) == [("error", "library-too-old")]


def test_add_ons_for_other_torch_releases(venv):
    c10, cuda = venv.torch(), venv.lab.library("away/libc10_cuda.so")
    for release, code in (("24", uses("_ZN3c104goneEv")), ("26", "")):
        venv.library(f"p/libaddon_torch{release}-cpu.so", code, c10)
        venv.library(f"p/libaddon_torch{release}-cuda.so", code, c10, cuda)
    venv.package("p", OPENS + "import torch\nctypes.CDLL(here + '/libaddon_torch%d-cpu.so' % 26)"), venv.record()
    assert venv.runs() and venv.audit().findings == venv.audit(confirm=True).findings == []


def test_libraries_side_by_side_without_a_run_path_are_one_finding(venv):
    """Each has a second fault as well, so that none of them would load even within reach."""
    c10 = venv.library("torch/lib/libc10.so.9", uses("lost"))
    cpu = venv.library("torch/lib/libtorch_cpu.so.9", "", c10)
    python = venv.library("torch/lib/libtorch_python.so.9", "", cpu, c10)
    venv.library("torch/lib/libtorch_global_deps.so"), venv.library("torch/lib/libshm.so", CALLS_DLOPEN, cpu)
    venv.module("torch/_C", "", python, runpath("$ORIGIN/lib")), venv.package("torch", "from . import _C")
    report = venv.audit()
    (finding,) = [finding for finding in report.findings if "lost" not in finding.symbols]
    assert (
        errors(report) == [finding]
        and finding.extra["remedy"]["entries"] == ["$ORIGIN"]
        and "install" not in finding.fix
    )
    assert "Python's path" not in finding.message
    venv.library("torch/lib/libc10.so.9")
    for library in (cpu, python):
        call("patchelf", "--set-rpath", "$ORIGIN", library)
    assert venv.runs("import torch")
