"""Miniatures of real packages. The real import decides, for the plain audit and for the trial."""

import os
import struct
import sysconfig

import pytest

import provision
from lab import audit, defines, errors, run, runpath, uses, verdicts, write
from python_site import OPENS, constructor


@pytest.fixture
def bundled(venv):
    """A wheel whose top level imports no binary."""
    library = venv.library("p.libs/libcore-1a2b.so", "char pad[99999] = {1};" + defines("f"))
    module = venv.module("p/core", uses("f"), library, runpath("$ORIGIN/../p.libs"))
    venv.package("p"), write(venv.folder / "p/api.py", "from . import core\n"), venv.record()
    return {"library": library, "module": module}


@pytest.mark.parametrize("victim", ["library", "module"])
def test_a_recorded_binary_that_is_gone_is_damage(venv, bundled, victim):
    bundled[victim].unlink()
    venv.assert_broken("missing-library", "import p.api")
    assert errors(venv.audit())[0].fix == "reinstall p 1.0"


@pytest.mark.parametrize("size", [0, 9000])
def test_a_recorded_binary_that_is_cut_short_is_damage(venv, bundled, size):
    os.truncate(bundled["library"], size)
    venv.assert_broken("unreadable-file", "import p.api")


def test_files_that_a_site_removes_on_purpose_are_no_damage(venv, lab):
    bundled, unused = venv.library("p/libz9.so", defines("f")), venv.module("p/_selftest")
    venv.module("p/m", uses("f"), bundled, runpath(f"$ORIGIN:{lab.library('system/libz9.so', defines('f')).parent}"))
    venv.package("p", "from . import m"), venv.record()
    bundled.unlink(), unused.unlink()
    venv.assert_works()


def test_the_trial_imports_the_modules_that_import_a_binary(venv, bundled):
    venv.module("p/core", uses("f"), venv.gone())
    assert not venv.runs("import p.api")
    assert (verdicts(venv.audit()), venv.codes(confirm=True)) == ([("warning", "missing-library")], ["missing-library"])


@pytest.mark.parametrize("is_imported", [True, False])
def test_a_library_that_an_indirect_import_holds_is_left_to_the_trial(venv, is_imported):
    venv.module("p/m", uses("f"), venv.library("back/lib/libback.so", defines("f")))
    venv.package("back", OPENS + "ctypes.CDLL(here + '/lib/libback.so')"), venv.package("front", "from back import *")
    venv.package("p", "import front\n" * is_imported + "from . import m")
    if is_imported:
        (finding,) = venv.audit().findings
        assert "--confirm" in str(finding.details) and venv.audit(confirm=True).findings == []
    venv.assert_works() if is_imported else venv.assert_broken("missing-library")


def test_a_symbol_from_the_module_that_is_imported_first(venv):
    core = venv.library("p/lib/libcore.so", "void hook(void); int f(void) { hook(); return 1; }")
    venv.module("p/first", "void hook(void) {}" + uses("f"), core, runpath("$ORIGIN/lib"))
    venv.module("p/second", uses("f"), core, runpath("$ORIGIN/lib"))
    venv.package("p", "from . import first, second")
    venv.assert_works()


def test_a_wheels_bridge_to_torch_is_quiet(venv):
    venv.module("p/_bridge", uses("aoti_torch_get_data_ptr"))
    venv.package("p", "def view():\n    from . import _bridge"), venv.record()
    assert venv.runs() and venv.audit().findings == venv.audit(confirm=True).findings == []


def test_a_plugin_that_crashes_without_its_host(lab):
    host = lab.library("app/lib/libhost.so", "const char *folder;")
    code = "extern const char *folder; char first;\n" + constructor("first = *folder")
    lab.library("app/lib/host/libplug.so", code, host, runpath("$ORIGIN/.."))
    report = audit(lab.home / "app", confirm=True)
    assert report.findings == [] and "libplug.so" in report.skipped[0]


def test_an_exception_from_an_extension_module_is_reported(venv):
    code = '#include <Python.h>\nPyObject *PyInit_m(void) { return PyErr_Format(PyExc_RuntimeError, "no licence"); }'
    venv.library("p/m.so", code, f"-I{sysconfig.get_path('include')}")
    venv.package("p"), write(venv.folder / "p/api.py", "from . import m\n")
    (finding,) = venv.audit(confirm=True).findings
    assert not venv.runs("import p.api") and "no licence" in finding.summary


@pytest.mark.parametrize("habit", ["signal.signal(signal.SIGCHLD, signal.SIG_IGN)", "os.closerange(0, 999)"])
def test_an_import_that_changes_the_process_does_not_change_the_verdict(venv, habit):
    venv.module("p/m"), venv.package("p", f"import os, signal; {habit}")
    assert venv.audit(confirm=True).findings == []
    venv.module("p/m", constructor("raise(SIGSEGV)"))
    assert venv.codes(confirm=True) == ["crash"]


def test_a_copy_under_another_file_name_is_not_offered(venv):
    library = venv.library("elsewhere/libx.so.1", defines("f"))
    venv.module("p/m", uses("f"), library), venv.package("p", "from . import m")
    library.rename(library.with_name("libx-renamed.so"))
    (finding,) = errors(venv.audit())
    assert "elsewhere" not in finding.fix


def test_a_spare_build_for_another_torch_is_not_blamed(venv):
    c10 = venv.torch()
    venv.library("p/_ops21.so", uses("_ZN3c104goneEv"), c10)
    venv.library("p/_ops26.so", uses("f"), c10, venv.gone())
    venv.package("p", OPENS + "import torch\nctypes.CDLL(here + '/_ops26.so')")
    venv.assert_broken("missing-library")


def test_a_level_above_the_processors(venv):
    if os.uname().machine != "x86_64":
        pytest.skip("only x86-64 has such levels")
    module, mark = venv.module("p/m", "", "-Wl,-z,x86-64-v2"), struct.pack("<II", 0xC0008002, 4)
    venv.package("p", "from . import m")
    venv.assert_works()
    module.write_bytes(module.read_bytes().replace(mark + b"\x02", mark + b"\x10"))  # a level that no processor has
    venv.assert_broken("abi-mismatch")


def test_a_dynamic_section_in_the_tail_of_a_mapped_page(lab):
    library = lab.library("libx.so", defines("f"), "-nostdlib", "-Wl,-z,norelro")
    data = bytearray(library.read_bytes())
    headers = [64 + 56 * index for index in range(struct.unpack_from("<H", data, 56)[0])]
    last = [at for at in headers if data[at : at + 4] == b"\1\0\0\0"][-1]
    (dynamic,) = (at for at in headers if data[at : at + 4] == b"\2\0\0\0")
    start, address = (struct.unpack_from("<Q", data, at + 16)[0] for at in (last, dynamic))
    struct.pack_into(
        "<QQQQQ",
        data,
        last + 8,
        *(each - 8 for each in struct.unpack_from("<QQQ", data, last + 8)),
        *[address - start + 8] * 2,
    )
    library.write_bytes(data)
    assert lab.dlopen(library).returncode == 0 and audit(library).findings == []


@pytest.mark.real
@pytest.mark.parametrize(
    ("source", "is_broken"), [("from . import m", True), ("try:\n from . import m\nexcept ImportError:\n pass", False)]
)
def test_syntax_that_is_newer_than_our_python(lab, source, is_broken):
    provision.call(provision.python_3_15(), "-m", "venv", "--without-pip", lab.home / "v")
    python, site = lab.home / "v/bin/python", next(lab.home.glob("v/lib/python3.15/site-packages"))
    lab.module(site / "p/m.so", uses("f"), lab.library("gone/libgone.so", defines("f")))
    write(site / "p/__init__.py", f"{source}\ntype Shape = int\nx = t'{{1}}'\n")
    assert bool(run(python, "-c", "import p").returncode) == bool(errors(audit(site, python=python))) == is_broken


def test_a_free_threaded_python_cannot_import_the_other_kind_of_module(lab):
    lab.module("lib/python3.14t/site-packages/p/m.cpython-314-x86_64-linux-gnu.so")
    write(lab.home / "lib/python3.14t/site-packages/p/__init__.py", "from . import m")
    assert verdicts(audit(lab.home / "lib")) == [("error", "abi-mismatch")]


def test_an_audit_in_several_processes_equals_one_in_a_single_process(venv, monkeypatch):
    shared = venv.library("base/libbase.so", uses("hook"))  # alone, it would be a doubtful plugin
    for name, options in {
        "a": [shared, runpath(shared.parent)],
        "b": [venv.gone()],
        "c": [venv.gone("libc2.so")],
    }.items():
        venv.module(f"{name}/m", defines("hook"), *options), venv.package(name, "from . import m")
    single = sorted(each.message for each in venv.audit().findings)
    monkeypatch.setattr("torchhooks.auditing.parallel.FILES_FOR_A_PROCESS", 1)
    assert sorted(each.message for each in venv.audit().findings) == single and len(single) == 2


def test_a_package_that_falls_back_on_a_copy_of_its_library(venv):
    venv.library("p/libq.so.5", uses("_ZN4gloo4goneEv"))
    venv.library("p/libq.so", "", "-Wl,-soname,libq.so.5")
    opens = "for name in ('libq.so.5', 'libq.so'):\n    try: ctypes.CDLL(here + '/' + name)\n    except: pass"
    venv.package("p", OPENS + opens)
    venv.assert_works()
