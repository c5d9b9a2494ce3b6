"""The trial: what is seen overrules what was derived, and nothing is left behind."""

import os
import shutil

import pytest

from cmake_project import Project
from lab import cli, defines, distribution, is_running, only_error, runpath, uses, verdicts, write
from python_site import OPENS, constructor
from torchhooks.auditing.request import Provenance

TLS = '__thread char block[8] __attribute__((tls_model("initial-exec"), aligned(128))); char *g() { return block; }'
# A registry like torch's or protobuf's, which aborts at a second registration.
REGISTRY = """#include <stdexcept>
extern "C" void enrol() {
  static int count;
  if (count++) throw std::runtime_error("Only a single TORCH_LIBRARY can be used to register the namespace ops");
}"""


@pytest.mark.parametrize("source", ["from . import m", ""])
@pytest.mark.parametrize("code", ["raise(SIGSEGV)", "abort()"])
def test_a_crash_in_a_constructor(venv, source, code):
    module = venv.module("p/m", constructor(code))
    venv.module("p/n", constructor('fputs("noise", stderr)'))
    venv.package("p", source)
    assert not venv.runs("import p.m") and venv.codes() == []
    finding = only_error(venv.audit(confirm=True), "crash")
    assert (finding.files, finding.extra["evidence"]) == ([str(module)], "seen") and "SIG" in finding.summary


def test_a_crash_in_a_library_outside_python(lab):
    library = lab.library("prefix/lib/libx.so", constructor("raise(SIGSEGV)"))
    lab.library("prefix/lib/libplugin.so", uses("from_the_host"))
    result = cli("audit", lab.home / "prefix", "--confirm")
    assert (
        result.stdout.count("error[") == 1
        and "error[crash]: loading libx.so ends the process with SIGSEGV" in result.stdout
    )
    assert str(library) in result.stdout


def test_a_crash_as_python_exits(venv):
    venv.module("p/m", "#include <stdlib.h>\n__attribute__((destructor)) static void end(void) { abort(); }")
    venv.package("p", "from . import m")
    assert not venv.runs() and venv.codes(confirm=True) == ["crash"]


@pytest.mark.parametrize("opener", ["ctypes", "native", "swallowed"])
def test_a_library_that_is_opened_by_a_computed_name(venv, opener):
    core = venv.library("p/lib/libcore.so", uses("f"), venv.gone())
    opens = "ctypes.CDLL(os.path.join(here, 'lib', os.listdir(here + '/lib')[0]))"
    if opener == "native":
        fails = f'if (!dlopen("{core}", RTLD_NOW)) return PyErr_Format(PyExc_ImportError, "%s", dlerror());'
        code = f"#include <dlfcn.h>\nstatic PyObject *go(PyModuleDef *d) {{ {fails} return PyModule_Create(d); }}\n"
        venv.module("p/m", code + "#undef PyModule_Create\n#define PyModule_Create go")
        opens = "from . import m"
    elif opener == "swallowed":
        opens = f"try:\n    {opens}\nexcept OSError:\n    pass\nraise RuntimeError('operator p::nms does not exist')"
    venv.package("p", OPENS + opens)
    assert not venv.runs() and venv.codes() == []
    finding = only_error(venv.audit(confirm=True), "missing-library")
    assert finding.files == [str(core)] and "libgone.so" in finding.summary and "fails import p" in finding.message


@pytest.mark.parametrize("name", ["'libnowhere.so.1'", "here + '/libdeleted.so'"])
def test_a_pure_package_that_opens_what_is_not_there(venv, name):
    venv.package("p", OPENS + f"ctypes.CDLL({name})")
    venv.package("q", "import needs_an_extra")
    assert venv.codes(confirm=True) == ["missing-library"]


def test_a_module_that_has_gone(venv):
    module = venv.module("p/m")
    distribution(venv.folder, "p", "1", module, venv.package("p", "import p.m"))
    module.unlink()
    assert "import p" in only_error(venv.audit(confirm=True), "missing-library").message


def test_a_load_that_works_overrules_the_audit(venv):
    venv.module("p/m", uses("never_called"))
    venv.package("p", "import os, sys\nsys.setdlopenflags(os.RTLD_LAZY)\nfrom . import m")
    assert venv.runs() and len(venv.audit().findings) == 1 and venv.codes() == venv.audit(confirm=True).findings == []


def test_a_preload_that_never_happens_does_not_survive_the_trial(venv):
    venv.module("p/m", uses("f"), venv.library("p/lib/libzq.so", defines("f")))
    venv.package("p", OPENS + "def unused():\n    ctypes.CDLL('libzq.so')\nfrom . import m")
    assert not venv.runs() and (venv.codes(), venv.codes(confirm=True)) == ([], ["missing-library"])


def test_a_module_that_its_own_wrapper_prepares_for(venv):
    venv.module("p/_m", uses("f"), venv.library("p/lib/libzq.so", defines("f")))
    venv.package("p")
    write(venv.folder / "p/m.py", "import ctypes, p\nctypes.CDLL(p.__path__[0] + '/lib/libzq.so')\nfrom . import _m")
    assert venv.runs("import p.m") and venv.in_a_build().findings == []


def test_two_packages_that_clash(venv):
    registry = venv.lab.library("dep/libregistry.so", REGISTRY, cxx=True)
    for name in "abcd":
        code = "void enrol(void);\n" + constructor("enrol()") if name in "bd" else ""
        venv.module(f"{name}/m", code, registry, runpath(registry.parent))
        venv.package(name, "from . import m")
    assert venv.runs("import b") and venv.runs("import d") and not venv.runs("import b, d")
    finding = only_error(venv.audit(confirm=True), "duplicate-registration")
    assert "fails import b, d" in finding.message and "registers ops" in finding.summary


def test_a_clash_of_two_copies_is_a_warning_with_its_cause(venv):
    for name, code in (("a", defines("f")), ("b", "")):
        venv.module(f"{name}/m", uses("f") * bool(code), venv.library(f"{name}/libx.so", code), runpath("$ORIGIN"))
        venv.package(name, "from . import m")
    (finding,) = venv.audit(confirm=True).findings
    assert (finding.severity, finding.code) == ("warning", "shadowed-library")
    assert "fails import b, a" in finding.message and "loaded earlier by import b" in finding.message


def test_two_builds_of_one_op_library_are_no_clash(venv):
    registry = venv.lab.library("dep/libregistry.so", REGISTRY, cxx=True)
    for kind in ("cpu", "cuda"):
        venv.library(
            f"p/libops_{kind}.so", "void enrol(void);\n" + constructor("enrol()"), registry, runpath(registry.parent)
        )
    venv.package("p", OPENS + "ctypes.CDLL(here + '/libops_cpu.so')")
    assert venv.in_a_build().findings == []


def test_an_illegal_instruction_fails_on_this_node(venv):
    venv.module("p/m", constructor("raise(SIGILL)"))
    venv.package("p", "from . import m")
    assert not venv.runs() and "another processor" in only_error(venv.audit(confirm=True), "crash").summary


def test_a_build_for_another_processor_that_its_package_does_not_load_is_skipped(venv):
    module = venv.module("p/m_avx512", constructor("raise(SIGILL)"))
    venv.package("p")
    report = venv.audit(confirm=True)
    assert report.findings == [] and str(module) in report.skipped[0]


def test_an_absent_driver_is_no_failure(venv):
    venv.module("p/m", uses("cuInit"), venv.lab.library("away/libcuda.so.1", defines("cuInit")))
    venv.package("p", "from . import m")
    assert venv.audit(confirm=True).findings == []


def test_no_process_is_left_behind(venv):
    mark = f"987.{os.getpid()}"
    venv.module("p/m")
    venv.package("p", f"import subprocess\nsubprocess.run('env -i setsid sleep {mark} &', shell=True)")
    assert venv.audit(confirm=True).findings == [] and not is_running(f"sleep {mark}")


def test_the_settings_switch_the_trial_off(venv):
    venv.module("p/m", constructor("abort()"))
    venv.package("p", "from . import m")
    report = venv.audit(confirm=True, settings="[checks]\ntrial = false")
    assert "switch the trial off" in only_error(report, "not-audited").summary


def test_a_python_that_cannot_start_leaves_the_audits_verdict(venv):
    venv.module("m", uses("f"), venv.gone())
    write(venv.folder / "x.pth", "import os; os._exit(3)")
    report = venv.audit(confirm=True)
    assert {each.code: each.extra["evidence"] for each in report.findings} == {
        "missing-library": "derived",
        "not-audited": "seen",
    }


@pytest.mark.parametrize(
    ("origin", "is_wheel", "source", "severity"),
    [
        (Provenance.COMPILED, False, "", "error"),
        (Provenance.COMPILED, False, "try:\n    from . import m\nexcept ImportError:\n    pass", "error"),
        (Provenance.COMPILED, True, "", "warning"),
        (Provenance.COMPILED, True, "from . import m", "error"),
        (Provenance.UNPACKED, False, "", "warning"),
    ],
)
def test_a_build_stops_for_what_it_compiled_and_for_the_packages_own_import(venv, origin, is_wheel, source, severity):
    files = venv.module("p/m", uses("ncclSend")), venv.package("p", source)
    if is_wheel:
        distribution(venv.folder, "p", "1", *files)
    (finding,) = venv.in_a_build(origin).findings
    assert (finding.severity, finding.code, finding.extra["evidence"]) == (severity, "underlinked", "seen")
    assert "fails import p" in finding.message


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("raise RuntimeError('no licence')", ""),
        ("", "#undef PyModule_Create\n#define PyModule_Create(d) (exit(1), NULL)"),
    ],
)
def test_a_build_only_warns_of_a_package_that_refuses_to_start_here(venv, source, code):
    venv.module("p/m", code)
    venv.package("p", source)
    assert [severity for severity, _ in verdicts(venv.in_a_build())] == ["warning"]


def test_a_library_that_the_site_expects_only_on_its_nodes(venv):
    venv.module("p/m", uses("f"), venv.gone("libvendor.so.1"))
    venv.package("p", "from . import m")
    assert venv.in_a_build(may_be_absent=["libvendor.so.1"]).findings == []


def before_a_build(venv, source="import p", **variables):
    project = Project(venv.lab.home / "project", "", CMAKE_PREFIX_PATH=venv.prefix)
    write(project.home / "pyproject.toml", 'name = "top"'), write(project.home / "src/top/__init__.py", source)
    started = project.under_torchhooks(venv.python, "-c", "print('started')", **variables).stdout == "started\n"
    return started, project.verdicts


def test_a_dependency_that_cannot_be_imported_stops_the_command_from_starting(venv):
    malloc = venv.lab.library("tcmalloc/libtcmalloc.so", TLS)
    venv.module("piece/_piece", "", malloc, runpath(malloc.parent))
    venv.lab.library(venv.prefix / "lib/libmaybe.so", uses("ncclSend"))
    assert before_a_build(venv, "from piece import _piece") == (False, [("error", "static-tls")])
    assert before_a_build(venv, "import piece._piece", LD_PRELOAD=malloc)[0]
    assert before_a_build(venv, "def later():\n    import piece._piece") == (True, [("warning", "static-tls")])


@pytest.mark.parametrize("trial", ["true", "false"])
@pytest.mark.parametrize(
    ("source", "severity"),
    [
        ("from .wrapper import *", "error"),
        ("try:\n    from . import _extra\nexcept ImportError:\n    pass", "warning"),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from . import _extra", "warning"),
    ],
)
@pytest.mark.real
def test_a_dependencys_optional_module_is_left_to_its_own_build(venv, source, severity, trial):
    venv.module("p/_extra", uses("ncclSend"))
    write(venv.package("p", source).parent / "wrapper.py", "from . import (\n    _extra,\n)")
    assert venv.runs() == (severity == "warning")
    settings = write(venv.lab.home / "settings.toml", f"[checks]\ntrial = {trial}")
    errors = [("error", "underlinked")] * (severity == "error")
    assert before_a_build(venv, TORCHHOOKS_CONFIG=settings) == (not errors, errors)


def test_a_dependency_that_crashes_stops_the_command_from_starting(venv):
    for name, code in (("a", ""), ("b", constructor("abort()")), ("c", "")):
        venv.module(f"{name}/m", code)
        venv.package(name, "from . import m")
    assert before_a_build(venv, "import a, b") == (False, [("error", "crash")])


def test_a_pure_package_beside_a_distributions_private_module_is_not_judged_as_binary(venv):
    files = [venv.package("p", "import _p"), venv.module("_p"), venv.package("adapter", "import some_extra")]
    distribution(venv.folder, "p", "1", *files)
    venv.assert_works()


def test_a_wheel_whose_only_module_loads_in_none_of_its_builds(venv):
    builds = {name: venv.module(f"p/MPI.{name}", "", venv.gone(f"lib{name}.so")) for name in ("mpich", "openmpi")}
    distribution(venv.folder, "p", "1", venv.package("p"), *builds.values())
    assert venv.codes() == [] and set(venv.codes(confirm=True)) == {"missing-library"}
    venv.module("p/MPI.mpich")
    venv.assert_works()
    builds["mpich"].unlink()
    assert set(venv.codes(confirm=True)) == {"missing-library"}


@pytest.mark.parametrize("flagged", ["the module", "its library"])
def test_a_file_that_may_not_be_opened(venv, flagged):
    library = venv.library("p/libx.so", "", *["-Wl,-z,nodlopen"] * (flagged == "its library"))
    venv.module("p/m", "", library, runpath("$ORIGIN"), *["-Wl,-z,nodlopen"] * (flagged == "the module"))
    venv.package("p", "from . import m")
    venv.assert_broken("dlopen-refused")


def test_an_optional_module_that_really_imports_clears_a_new_checks_fault(venv):
    venv.module("p/m", "", venv.library("p/libx.so", "", "-Wl,-z,nodlopen"), runpath("$ORIGIN"))
    other = str(venv.lab.library("elsewhere/libx.so"))
    venv.package("p", f"{OPENS}ctypes.CDLL({other!r})\ntry:\n    from . import m\nexcept ImportError:\n    pass")
    assert venv.runs("import p; p.m") and verdicts(venv.audit()) == [("warning", "dlopen-refused")]
    assert venv.audit(confirm=True).findings == []


@pytest.mark.parametrize("ending", ["os._exit(1)", "os.abort()"])
def test_a_dependency_that_ends_its_import_on_purpose_stops_no_build(venv, ending):
    venv.module("p/m")
    venv.package("p", f"import os; from . import m; {ending}")
    assert before_a_build(venv) == (True, [])


@pytest.mark.parametrize(("words", "warnings"), [("it doesn't work with python 3.12", 0), ("a table is corrupt", 1)])
def test_a_module_that_is_switched_off_for_this_python_is_no_fault(venv, words, warnings):
    venv.package("p")
    write(venv.folder / "p/rare.py", "import p._C")
    venv.module(
        "p/_C", f'#undef PyModule_Create\n#define PyModule_Create(x) PyErr_Format(PyExc_RuntimeError, "{words}")'
    )
    assert venv.runs() and not venv.runs("import p.rare")
    assert len(venv.in_a_build().findings) == warnings


def test_a_private_module_that_its_package_has_not_prepared_for_is_no_error(venv):
    venv.package("p")
    write(venv.folder / "p/later.py", "import p; p._common = None; import p._C")
    wants = 'PyObject_GetAttrString(PyImport_ImportModule("p"), "_common") ? PyModule_Create2(x, 3) : NULL'
    venv.module("p/_C", f"#undef PyModule_Create\n#define PyModule_Create(x) {wants}")
    assert venv.runs("import p.later") and not venv.runs("import p._C")
    assert venv.codes(confirm=True) == []


def test_a_module_that_is_loaded_after_the_import_has_ended(venv):
    venv.module("p/m")
    venv.package("p", "import atexit\natexit.register(__import__, 'p.m')")
    assert venv.runs("import p") and venv.codes(confirm=True) == []


def test_a_copy_that_pip_made_of_a_librarys_link_is_not_loaded_beside_the_library(venv):
    once = constructor('if (getenv("LOADED")) abort(); setenv("LOADED", "1", 1)')
    library = venv.library("p/lib/libcore.so.1", once)
    shutil.copy(library, library.with_name("libcore.so.1.0"))
    venv.module("p/m", "", library, runpath("$ORIGIN/lib"))
    venv.package("p", "from . import m")
    assert not venv.in_a_build().findings
