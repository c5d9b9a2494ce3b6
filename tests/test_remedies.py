"""A remedy fits the situation, and every cause and remedy has words."""

import importlib
import pkgutil
import sys

import pytest

import torchhooks
from lab import audit, defines, distribution, only_error, runpath, uses, verdicts, write
from torchhooks.auditing.checks.symbols.underlinking import underlinked
from torchhooks.findings import remedy
from torchhooks.findings.judging import judge
from torchhooks.findings.recipe import Part, Recipe
from torchhooks.findings.remedy import kind_of
from torchhooks.findings.waivers import Policy
from torchhooks.findings.wording.templates import fields_of
from torchhooks.knowledge import messages, table

OLD_ABI = "-D_GLIBCXX_USE_CXX11_ABI=0"
CHECK = "#include <string>\nnamespace c10 { int check(const std::string&)"


@pytest.fixture
def site(lab):
    return lab.home / "lib/python3/site-packages"


@pytest.fixture
def old_abi_module(lab, site):
    c10 = lab.library(site / "torch/lib/libc10.so", CHECK + " { return 0; } }", cxx=True)
    write(site / "torch/version.py", "__version__ = '2.14.1'")
    code = CHECK + '; } int n = c10::check("");'
    module = lab.module(site / "text/_C.so", code, c10, runpath(c10.parent), OLD_ABI, cxx=True)
    write(site / "text/__init__.py", "from . import _C")
    assert "c10" in lab.imports(module)
    return module


@pytest.mark.parametrize(
    ("version", "requires", "pin"),
    [
        ("1.0", ["numpy", "torch (==2.1.2)"], "==2.1.2"),
        ("1.0", ["torch>=2.3.0", "torch==9; extra == 'x'", "broken ((("], "==2.3.0"),
        ("1.0", ["torch>=2.3,<2.5"], "<2.5,>=2.3"),
        ("1.0+pt23cu121", [], "==2.3.*"),
        ("1.0+cu12torch2.8cxx11abiFALSE", ["torch"], "==2.8.*"),
        ("1.0", [], None),
    ],
)
@pytest.mark.real
def test_a_wheel_with_another_abi_was_built_for_another_torch(site, old_abi_module, version, requires, pin):
    distribution(site, "torchtext", version, old_abi_module, requires=requires)
    finding = only_error(audit(site), "abi-mismatch")
    assert finding.summary.startswith("torchtext's _C.so was built for another torch") and "2.14.1" in finding.summary
    assert "GLIBCXX" not in finding.fix and ("metadata says" in finding.summary) == bool(pin)
    replace = {"kind": "replace-wheel", "distribution": "torchtext", "version": version, "torch": "2.14.1"}
    alternatives = {"alternatives": [{"kind": "use-torch", "requirement": pin}]} if pin else {}
    assert finding.extra["remedy"] == {**replace, **alternatives}


@pytest.mark.parametrize(
    ("origin", "kind"),
    [
        ({"installer": "pip"}, "replace-wheel"),
        ({"url": "file:///sources/text%201.0.whl"}, "replace-wheel"),
        ({"url": "file:///build/text"}, "recompile"),
        ({"url": "file:///build/dist/text.whl"}, "recompile"),
        ({"installer": "debian"}, "recompile"),
    ],
)
@pytest.mark.real
def test_how_it_was_installed_tells_a_wheel_from_a_source_build(site, old_abi_module, origin, kind):
    distribution(site, "text", "1.0", old_abi_module, tag="linux_x86_64", **origin)
    assert only_error(audit(site, build_dir="/build"), "abi-mismatch").extra["remedy"]["kind"] == kind


def test_a_wheel_is_never_told_to_relink(lab, site):
    needed = lab.library("dep/lib/libx.so")
    modules = [lab.module(site / f"{name}/m.so", "", needed) for name in ("built", "fetched")]
    distribution(site, "fetched", "1.0", modules[1])
    finding = only_error(audit(site, search=lab.home / "dep"), "missing-library")
    assert finding.summary == "built's m.so needs libx.so, which is not found (also in fetched)"
    built, fetched = finding.fix.split(". For ")
    assert "-rpath" in built and "-rpath" not in fetched and f"add {needed.parent} to LD_LIBRARY_PATH" in fetched
    assert [each["files"] for each in finding.extra["remedies"]] == [[str(module)] for module in modules]
    assert lab.imports(modules[1], LD_LIBRARY_PATH=needed.parent) == ""


def test_the_headline_names_the_package_that_loads_a_broken_dependency(lab, site):
    shared = lab.library("dep/libdep.so", "", lab.library("gone/libgone.so"))
    lab.module(site / "user/m.so", "", shared, runpath(shared.parent))
    assert only_error(audit(site), "missing-library").summary.startswith("libdep.so, which user loads, needs")


@pytest.mark.parametrize("flaw", ["library", "symbol"])
def test_a_provider_that_would_not_load_is_not_offered(lab, flaw):
    lacks = (defines("zip"), lab.library("gone/libgone.so")) if flaw == "library" else (defines("zip") + uses("no"),)
    unusable = lab.library("dep/lib/libazip.so", *lacks)
    assert lab.dlopen(unusable).returncode == 1
    module = lab.module("site/ext.so", uses("zip"))
    finding = only_error(audit(module, search=lab.home / "dep"), "undefined-symbol")
    assert f"{unusable} will not do" in finding.message and "azip" not in finding.fix
    lab.library("dep/lib/libzip.so", defines("zip") + uses("use_zip"), lab.library("dep/lib/libbeside.so"))
    assert only_error(audit(module, search=lab.home / "dep"), "underlinked").fix == "link with -lzip"


def test_a_copy_that_would_not_load_is_not_offered(lab):
    unusable = lab.library("new/lib/libx.so", defines("x"), lab.library("gone/libgone.so"))
    module = lab.module("site/ext.so", uses("x"), unusable, runpath(lab.home / "old"))
    finding = only_error(audit(module, search=lab.home / "new"), "missing-library")
    assert finding.extra["remedy"] == {"kind": "add-dependency", "libraries": ["libx.so"]}
    assert f"{unusable} will not do" in finding.message
    lab.library("old/libx.so")
    only_error(audit(module, search=lab.home / "new"), "undefined-symbol")


def test_an_archive_for_another_machine_is_not_offered(lab):
    archive = lab.archive("dep/lib/libzip.a", defines("zip"))
    data = bytearray(archive.read_bytes())
    machine = data.index(b"\x7fELF") + 18
    data[machine] = 183 if data[machine] != 183 else 62
    archive.write_bytes(data)
    only_error(audit(lab.module("site/ext.so", uses("zip")), search=lab.home / "dep"), "undefined-symbol")


@pytest.mark.parametrize(("ours", "theirs", "fix"), [("", 'extern "C"', "declare"), ('extern "C"', "", "define")])
@pytest.mark.parametrize("name", ["start", "go"])
def test_a_missing_extern_c_is_an_abi_mismatch(lab, ours, theirs, fix, name):
    needed = lab.library("site/libdep.so", f"{theirs} int {name}(int) {{ return 1; }}", cxx=True)

    def module(linkage):
        return lab.module(
            "site/m.so", f"{linkage} int {name}(int); int n = {name}(1);", needed, runpath("$ORIGIN"), cxx=True
        )

    assert name in lab.imports(module(ours))
    finding = only_error(audit(needed.parent, python=sys.executable), "abi-mismatch")
    assert 'extern "C"' in finding.summary and finding.fix.startswith(fix) and "libdep.so" in finding.fix
    assert lab.imports(module(theirs)) == "" and audit(needed.parent).findings == []


@pytest.mark.parametrize(("library", "namespace"), [("gloo", "gloo"), ("absl_strings", "absl")])
def test_a_linked_library_that_lacks_the_symbol_is_of_another_release(lab, library, namespace):
    linked = lab.library(f"dep/lib{library}.so", f"namespace {namespace} {{ int old() {{ return 0; }} }}", cxx=True)
    code = f"namespace {namespace} {{ int old(); int absent(); }} int n = {namespace}::old() + {namespace}::absent();"
    module = lab.module("ext.so", code, linked, runpath(linked.parent), cxx=True)
    finding = only_error(audit(module), "undefined-symbol")
    assert f"its lib{library}.so" in finding.summary and "another release or configuration" in finding.summary


def test_a_fix_never_has_a_pattern_for_a_library(lab):
    module = lab.module("ext.so", "namespace absl { int absent(); } int n = absl::absent();", cxx=True)
    fix = only_error(audit(module), "underlinked").fix
    assert "libraries of abseil" in fix and "*" not in fix


def test_a_function_named_like_one_of_glibcs_is_no_linkage_fault(lab):
    module = lab.module("m.so", "struct Own {}; int time(Own); int n = time(Own());", cxx=True)
    assert verdicts(audit(module)) == [("error", "undefined-symbol")]


@pytest.mark.parametrize(
    "kind",
    [
        each
        for each in vars(remedy).values()
        if hasattr(each, "_fields") and each not in (remedy.Advice, remedy.PackageName, remedy.Together)
    ],
)
def test_each_remedy_is_worded_from_its_own_fields(kind):
    wordings = table("remedies")[kind_of(kind._make(kind._fields))]
    assert set(fields_of(wordings["shell"])) <= set(kind._fields)
    pasted = ("how", "code", "standard", "absent", "in_settings", "without_recipe")
    assert {name for each in wordings.values() for name in fields_of(each)} <= {*kind._fields, *pasted}


def test_the_words_belong_to_causes_of_distinct_names():
    modules = [each.name for each in pkgutil.walk_packages(torchhooks.__path__, "torchhooks.")]
    core = [
        importlib.import_module(name)
        for name in modules
        if name.split(".")[1] not in ("easybuild", "spack", "__main__") or name.endswith(".externals")
    ]
    classes = [
        name
        for module in core
        for name, each in vars(module).items()
        if getattr(each, "__module__", "") == module.__name__
    ]
    worded = [
        name for each in (table("checks"), messages()) for row in each.values() for name in row if name[0].isupper()
    ]
    assert [name for name in worded if classes.count(name) != 1 or worded.count(name) != 1] == []


@pytest.mark.parametrize(("holder", "added"), [("direct", ""), ("own", ""), ("indirect", "indirect"), ("other", "zip")])
def test_a_link_fix_adds_only_the_dependency_that_the_recipe_lacks(holder, added):
    prefixes = (("direct", "/store/direct"), ("indirect", "/store/indirect"))
    recipe = Recipe(Part("own"), prefix="/store/own", dependencies=prefixes, dependency_names=("direct",))
    fault = underlinked("/store/own/m.so", [], None, [f"/store/{holder}/lib/libzip.so"], {})
    (finding,) = judge([fault], Policy(recipe=recipe), "spack").findings
    assert f'depends_on("{added}")' in finding.fix if added else "depends_on" not in finding.fix
    assert ("in the spec" in finding.fix) == (not added)
