"""Each kind of fault: the real loader refuses the broken input and takes its repaired twin, and so does the audit."""

import re
import shutil
import sys

import pytest

from lab import audit, defines, only_error, rpath, runpath, uses, verdicts, write

ABSEIL = "namespace absl {{ inline namespace lts_{0} {{ int Hash(int){1} }} }}\n"
TLS = '__thread char b[{}] __attribute__((tls_model("initial-exec"), aligned({}))); char *get() {{ return b; }}'


def broken(lab, module, code, variables=None, **options):
    assert "ImportError" in lab.imports(module, **variables or {})
    return only_error(audit(module.parent, variables, python=sys.executable, **options), code)


def works(lab, module, variables=None, **options):
    assert lab.imports(module, **variables or {}) == ""
    assert audit(module.parent, variables, python=sys.executable, **options).ok


def test_underlinked_family_is_one_finding_for_all_files(lab, standins):
    code = 'namespace re2 { int CountIgnoringCase(const char*, char); } int n = re2::CountIgnoringCase("", 0);'
    static_re2, abseil = standins / "RE2/lib/libre2.a", standins / "Abseil/lib/libabsl_strings.a"
    modules = [lab.module(f"site/{name}.so", code, static_re2, cxx=True) for name in ("one", "two")]
    finding = broken(lab, modules[0], "underlinked", search=standins / "Abseil")
    assert finding.files == list(map(str, modules))
    assert "abseil" in finding.summary and str(abseil) in finding.message and "absl_strings" in finding.fix
    works(lab, lab.module("fixed/one.so", code, static_re2, abseil, cxx=True))


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_underlinked_names_the_provider_on_the_search_path(lab, kind):
    provider = (
        lab.library("dep/lib/libzip.so", defines("zip"))
        if kind == "shared"
        else lab.archive("dep/lib/libzip.a", defines("zip"))
    )
    assert "-lzip" in broken(lab, lab.module("site/ext.so", uses("zip")), "underlinked", search=lab.home / "dep").fix
    works(lab, lab.module("site/ext.so", uses("zip"), provider, runpath(provider.parent)))


def test_underlinked_finds_a_system_provider(lab):
    assert "-lgomp" in broken(lab, lab.module("site/ext.so", uses("GOMP_barrier")), "underlinked").fix


def test_known_family_is_an_error_even_in_a_plugin(lab):
    plugin = lab.library("tree/plugin.so", "namespace gloo { int barrier(); } int n = gloo::barrier();", cxx=True)
    assert lab.dlopen(plugin).returncode == 1
    assert "gloo" in only_error(audit(plugin.parent), "underlinked").fix


@pytest.mark.parametrize("versioned", [False, True])
def test_shadowed_by_ld_library_path(lab, versioned):
    old = lab.library("CUDA/12.1/libjit.so.12", defines("a"), versions="V1 { a; };" if versioned else None)
    new = lab.library("new/libjit.so.12", defines("a", "b"), versions="V1 { a; }; V2 { b; };" if versioned else None)
    module = lab.module("site/ext.so", uses("a", "b"), new, runpath(new.parent))
    finding = broken(
        lab, module, "shadowed-library", {"LD_LIBRARY_PATH": old.parent, "LOADEDMODULES": "GCC/13:CUDA/12.1"}
    )
    assert all(text in finding.message for text in (str(old), str(new), "LD_LIBRARY_PATH, which beats RUNPATH"))
    assert finding.symbols == ["b"] and finding.fix.startswith("unload CUDA/12.1")
    assert finding.extra["remedy"]["alternatives"] == [{"kind": "prepend-library-path", "folder": str(new.parent)}]
    assert "out of LD_PRELOAD" in broken(lab, module, "shadowed-library", {"LD_PRELOAD": old}).fix
    works(lab, module)


def test_library_too_old(lab):
    needed = lab.library("dep/libx.so", defines("a", "b"), versions="V1 { a; }; V2 { b; };")
    module = lab.module("site/ext.so", uses("a", "b"), needed, runpath(needed.parent))
    works(lab, module)
    lab.library("dep/libx.so", defines("a"), versions="V1 { a; };")
    assert "V2" in broken(lab, module, "library-too-old").summary


@pytest.mark.parametrize(("ours", "theirs"), [(0, 1), (1, 0)])
@pytest.mark.parametrize("signature", ["int size(const std::string&)", "std::string size(const char*)"])
@pytest.mark.real
def test_abi_mismatch_of_std_string(lab, ours, theirs, signature):
    flag = "-D_GLIBCXX_USE_CXX11_ABI={}".format
    needed = lab.library("dep/libx.so", f"#include <string>\n{signature} {{ return {{}}; }}", flag(theirs), cxx=True)
    code = f'#include <string>\n{signature}; auto n = size("");'
    module = lab.module("site/ext.so", code, needed, runpath(needed.parent), flag(ours), cxx=True)
    assert flag(theirs) in broken(lab, module, "abi-mismatch").fix
    works(lab, lab.module("site/ext.so", code, needed, runpath(needed.parent), flag(theirs), cxx=True))


def test_abi_mismatch_of_abseil_releases_beats_underlinked(lab):
    loaded = lab.library("dep/libabsl_hash.so", ABSEIL.format(20240722, "{ return 0; }"), cxx=True)
    lab.archive("other/lib/libabsl_city.a", ABSEIL.format(20230125, "{ return 0; }"), cxx=True)
    code = ABSEIL.format(20230125, ";") + "int n = absl::Hash(1);"
    module = lab.module("site/ext.so", code, loaded, runpath(loaded.parent), cxx=True)
    summary = broken(lab, module, "abi-mismatch", search=lab.home / "other").summary
    assert "lts_20230125" in summary and "lts_20240722" in summary


def test_abi_mismatch_of_abseils_cxx_standard(lab):
    built = "#include <string_view>\nnamespace absl { int Hash(std::string_view) { return 0; } }"
    loaded = lab.library("dep/libabsl_hash.so", built, "-std=c++17", cxx=True)
    code = "namespace absl { struct string_view {}; int Hash(string_view); } int n = absl::Hash({});"
    module = lab.module("site/ext.so", code, loaded, runpath(loaded.parent), cxx=True)
    assert "c++17" in broken(lab, module, "abi-mismatch").fix


@pytest.mark.parametrize("declared", ["int check(int)", "int gone(int)"])
def test_an_extension_for_another_torch_release_is_called_that(lab, declared):
    c10 = lab.library("dep/libc10.so", "namespace c10 { int check(int, bool) { return 0; } }", cxx=True)
    code = f"namespace c10 {{ {declared}; }} int n = c10::{declared[4:-5]}(1);"
    module = lab.module("site/ext.so", code, c10, runpath(c10.parent), cxx=True)
    assert "another torch release" in broken(lab, module, "abi-mismatch").summary


def test_missing_library_because_runpath_is_not_inherited(lab):
    leaf = lab.library("dep/libleaf.so", defines("leaf"))
    middle = lab.library("dep/libmiddle.so", uses("leaf"), leaf)
    finding = broken(lab, lab.module("site/ext.so", "", middle, runpath(leaf.parent)), "missing-library")
    assert str(leaf) in finding.message and "inherit" in finding.message and finding.symbols == []
    works(lab, lab.module("site/ext.so", "", middle, rpath(leaf.parent)))


def test_missing_library_that_only_a_build_dependency_had(lab):
    needed = lab.library("build-dependency/lib/libx.so.1", defines("x"))
    library = lab.library("prefix/lib/libuser.so", uses("x"), needed)
    assert lab.dlopen(library).returncode == 1
    assert (
        str(needed)
        in only_error(audit(lab.home / "prefix", search=lab.home / "build-dependency"), "missing-library").message
    )


def test_undefined_symbol(lab):
    needed = lab.library("dep/libx.so", defines("was_dropped"))
    module = lab.module("site/ext.so", uses("was_dropped"), needed, runpath(needed.parent))
    works(lab, module)
    lab.library("dep/libx.so")
    assert broken(lab, module, "undefined-symbol").symbols == ["was_dropped"]


def test_a_symbol_that_this_python_lacks(lab):
    assert (
        "another Python" in broken(lab, lab.module("site/ext.so", uses("PyFrom_TheFuture")), "undefined-symbol").summary
    )


@pytest.mark.parametrize(("size", "alignment", "cure"), [(16384, 8, "GLIBC_TUNABLES"), (8, 128, "LD_PRELOAD")])
def test_static_tls_and_the_cure_that_it_names(lab, size, alignment, cure):
    needed = lab.library("dep/libtls.so", TLS.format(size, alignment))
    module = lab.module("site/ext.so", "", needed, runpath(needed.parent))
    name, value = re.match(r"export (\w+)=([^;]+)", broken(lab, module, "static-tls").fix).groups()
    assert name == cure
    works(lab, module, {name: value})


def test_static_tls_adds_up_across_libraries(lab):
    blocks = [lab.library(f"dep/libtls{n}.so", "static " + TLS.format(700, 8)) for n in range(3)]
    works(lab, lab.module("site/ext.so", "", *blocks[:2], runpath(lab.home / "dep")))
    broken(lab, lab.module("site/ext.so", "", *blocks, runpath(lab.home / "dep")), "static-tls")


def test_run_path_into_the_build_tree(lab):
    needed = lab.library("build/libx.so")
    module = lab.module("site/ext.so", "", needed, runpath(needed.parent))
    works(lab, module)
    only_error(audit(module.parent, build_dir=lab.home / "build"), "unsafe-rpath")
    shutil.rmtree(lab.home / "build")
    assert "libx.so" in lab.imports(module)


def test_a_leftover_run_path_into_the_build_tree(lab):
    built, _ = lab.library("build/libx.so"), lab.library("site/libx.so")
    module = lab.module("site/ext.so", "", built, runpath(built.parent, "$ORIGIN"))
    assert verdicts(audit(module.parent, build_dir=lab.home / "build")) == [("warning", "unsafe-rpath")]
    shutil.rmtree(lab.home / "build")
    assert lab.imports(module) == ""


@pytest.mark.parametrize("entry", ["/opt::/srv", "lib", "."])
def test_empty_or_relative_run_path_is_a_warning(lab, entry):
    assert verdicts(audit(lab.library("libx.so", "", runpath(entry)))) == [("warning", "unsafe-rpath")]


def test_cuda_stub(lab):
    stub = lab.library("cuda/lib64/stubs/libcuda.so.1", defines("cuInit"))
    module = lab.module("site/ext.so", uses("cuInit"), stub, rpath(stub.parent))
    assert str(stub) in lab.dlopen(lab.library("libsame.so", "", stub, rpath(stub.parent))).stdout
    assert str(stub) in only_error(audit(module), "cuda-stub").message
    assert audit(lab.module("site/ext.so", uses("cuInit"), stub)).findings == []


def test_executable_stack_is_an_error_exactly_where_the_loader_refuses(lab):
    module = lab.module("site/ext.so", "", write(lab.home / "code.s", ".text\n"))
    severity = "error" if lab.imports(module) else "warning"
    assert verdicts(audit(module, python=sys.executable)) == [(severity, "executable-stack")]
    assert audit(lab.module("site/ext.so", "", lab.home / "code.s", "-Wl,-z,noexecstack")).findings == []


def test_duplicate_runtime(lab):
    runtimes = [lab.library(f"dep/{name}") for name in ("libgomp.so.1", "libomp.so.5")]
    module = lab.module("site/ext.so", "", *runtimes, runpath(lab.home / "dep"))
    assert lab.imports(module) == ""
    assert verdicts(audit(module)) == [("warning", "duplicate-runtime")]


def test_unreadable_file_is_an_error_only_if_needed(lab):
    needed = lab.library("site/libx.so")
    module = lab.module("site/ext.so", "", needed, runpath("$ORIGIN"))
    needed.write_bytes(needed.read_bytes()[:100])
    assert verdicts(audit(module.parent)) == [("error", broken(lab, module, "unreadable-file").code)]
    module.unlink()
    assert verdicts(audit(module.parent)) == [("warning", "unreadable-file")]


@pytest.mark.parametrize("shipped", [False, True])
def test_cpu_only_build(lab, shipped):
    write(lab.home / "source/setup.py", "CUDAExtension()")
    kernel, module = write(lab.home / "source/kernel.cu", ""), lab.module("site/ext.so")
    if shipped:
        shutil.copy(kernel, module.parent)
    report = audit(module.parent, cuda_cc="8.0", build_dir=kernel.parent)
    assert [(each.code, each.files) for each in report.findings] == (
        [] if shipped else [("cpu-only-build", [str(module)])]
    )
    assert audit(module.parent, build_dir=kernel.parent).findings == []
