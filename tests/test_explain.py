"""The cause of a failure, from logs of real tools where a small input makes them."""

import bz2
import gzip
import io
import random
import tracemalloc

import pytest

from cmake_project import Project, ops
from lab import cli, cli_json, defines, run, runpath, uses, write
from torchhooks.diagnose.explain import scan
from torchhooks.diagnose.explain.pasted import readable_lines
from torchhooks.diagnose.explain.report import explain
from torchhooks.settings.layers import Settings

WARNINGS = "a.cpp:1:2: warning: unused variable 'error' [-Werror=unused]\n-- Looking for x - not found\n" * 50
FAILURE = "ImportError: /x/_C.so: undefined symbol: _ZN4gloo7barrierERNS_14BarrierOptionsE\n"


def findings(log):
    return explain(io.BytesIO(log if isinstance(log, bytes) else log.encode()), Settings()).findings


def code_of(log):
    (finding,) = findings(WARNINGS + log)
    assert finding.severity == "error" and finding.fix
    return finding.code


def test_real_import_failures(lab):
    def failure(code, *options, **more):
        return code_of(lab.imports(lab.module("site/ext.so", code, *options, **more)))

    gone = lab.library("away/libgone.so")
    assert failure("", gone) == "missing-library"
    assert failure(uses("plain")) == "undefined-symbol"
    assert failure("namespace absl { int f(); } int n = absl::f();", cxx=True) == "underlinked"
    assert failure("namespace c10 { int f(); } int n = c10::f();", cxx=True) == "abi-mismatch"
    assert failure(uses("__nvJitLinkComplete_12_4")) == "underlinked"  # the file is there to show that
    assert (
        failure('__thread char b[99999] __attribute__((tls_model("initial-exec"))); char *f() { return b; }')
        == "static-tls"
    )
    versioned = lab.library("dep/libv.so", defines("a"), versions="V2 { a; };")
    module = lab.module("site/ext.so", uses("a"), versioned, runpath(versioned.parent))
    lab.library("dep/libv.so", defines("a"), versions="V1 { a; };")
    assert code_of(lab.imports(module)) == "library-too-old"
    versioned.write_bytes(b"\x7fELF")
    assert code_of(lab.imports(module)) == "unreadable-file"


def test_real_link_failures_that_involve_a_librarys_own_needs(lab):
    inner = lab.library("inner/libinner.so", defines("a"))
    outer = lab.library("outer/libouter.so", uses("a") + defines("b"), inner, runpath(inner.parent))

    def failure(symbol):
        source = write(lab.home / "main.c", f"int {symbol}(void); int main(void) {{ return {symbol}(); }}")
        return code_of(run("cc", source, "-Wl,--no-as-needed", outer, "-o", lab.home / "main").stderr)

    assert failure("a") == "underlinked"
    inner.unlink()
    assert failure("b") == "missing-library"


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
@pytest.mark.parametrize(
    ("links", "code", "expected"),
    [
        ("-Wl,-z,defs", "namespace gloo { int f(int); } int n = gloo::f(1);", "underlinked"),
        ("-Wl,-z,defs -fuse-ld=gold", "#include <string>\nint f(std::string); int n = f({});", "abi-mismatch"),
        ("nonesuch", "", "missing-library"),
        ("/nowhere/libnonesuch.so", "", "missing-library"),
        ("m", "#include <string>\nstd::string_view text;", "cxx-standard"),
        ("m", "int n = ;", "build-failure"),
    ],
)
@pytest.mark.real
def test_real_build_failures_in_colour(lab, generator, links, code, expected):
    project = Project(
        lab.home, ops(links), code, CMAKE_GENERATOR=generator, CXXFLAGS="-fdiagnostics-color=always", CLICOLOR_FORCE=1
    )
    assert (
        code_of(run("sh", "-c", "(cmake -B b && cmake --build b) 2>&1", cwd=project.home, **project.variables).stdout)
        == expected
    )


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("x.cpp:9:1: fatal error: error writing to /tmp/cc.s: No space left on device", "disk-full"),
        ("ImportError: libx.so: cannot enable executable stack as shared object requires", "executable-stack"),
        ("OSError: libx.so: ELF load command alignment not page-aligned", "page-alignment"),
        ("OMP: Error #15: Initializing libomp.so, but found libiomp5.so already initialized.", "duplicate-runtime"),
        ("ValueError: Unknown CUDA arch (9.0) or GPU not supported", "cuda-arch"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_90'", "cuda-arch"),
        ("    arch_list[-1] += '+PTX'\nIndexError: list index out of range", "cuda-arch"),
        ("IndexError: list index out of range", "build-failure"),
        ("The detected CUDA version (12.1) mismatches the version that was used to compile", "cuda-version"),
        (
            "RuntimeError: ('The detected CUDA version (%s) mismatches the version that', '12.1', '11.8')",
            "cuda-version",
        ),
        ("RuntimeError: CUDA error: no kernel image is available for execution on the device", "missing-device-code"),
        ("RuntimeError: Not compiled with CUDA support", "cpu-only-build"),
        ("RuntimeError: Error 34: CUDA driver is a stub library", "cuda-stub"),
        ("ImportError: /x/libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1", "shadowed-library"),
        ("ld.lld: error: undefined symbol: absl::lts_20240722::Mutex::Lock()", "underlinked"),
        ("ld: libx.so: undefined reference to `std::f()@GLIBCXX_3.4.30'", "library-too-old"),
        ("ld.lld: error: undefined reference due to --no-allow-shlib-undefined: gloo::f(int)", "underlinked"),
        ("ld.lld: error: undefined reference: gloo::f(int)", "underlinked"),
        ("ld.lld: error: libx.so: undefined reference to gloo::f(int) [--no-allow-shlib-undefined]", "underlinked"),
        ("ld: libx.so: file not recognized: file truncated", "unreadable-file"),
        ("libcudnn_cnn.so.9: undefined symbol: _ZN5cudnn3ops7versionEv", "shadowed-library"),
        ("ImportError: /x/_C.so: undefined symbol: THPVariableClass", "abi-mismatch"),
        ("RuntimeError: operator torchvision::nms does not exist", "abi-mismatch"),
        ("Sanity check failed: Library libx.so.1 not found for /apps/y/lib/liby.so", "missing-library"),
        ("ValueError: libcublas.so.*[0-9] not found in the system path ['/x']", "missing-library"),
        ("ImportError: dlopen: cannot load any more object with static TLS", "static-tls"),
        ("<jemalloc>: Unsupported system page size", "page-alignment"),
        ("ptxas fatal   : Value 'sm_90' is not defined for option 'gpu-name'", "cuda-arch"),
        ("RuntimeError: Cuda extensions are compiled with a version of Cuda that does not match", "cuda-version"),
        ("RuntimeError: CUDA error: invalid device function", "missing-device-code"),
        ("AssertionError: Torch not compiled with CUDA enabled", "cpu-only-build"),
        ("RuntimeError: nms_impl: implementation for device cuda:0 not found.", "cpu-only-build"),
        ("ERROR: No matching distribution found for torch", "missing-dependency"),
        ("== torchhooks: error[static-tls]: libtcmalloc.so cannot be loaded", "static-tls"),
    ],
)
def test_failures_that_need_a_gpu_or_another_system(line, code):
    assert code_of(line + "\n") == code


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lambda data: data.replace(b"\n", b"\r\n")])
def test_the_line_number_survives_packing_odd_bytes_and_huge_lines(pack):
    log = WARNINGS.encode() * 100 + b"\xff\x00" * 900_000 + b"\n" + b"x" * 700_000 + b" " + FAILURE.encode()
    (finding,) = findings(pack(log))
    assert (finding.code, finding.extra["line"], finding.extra["certain"]) == ("underlinked", 10_002, False)


@pytest.mark.real
def test_a_failure_is_found_wherever_a_block_ends():
    chance = random.Random(7)
    for padding in [(1 << 18) - chance.randrange(4400) for _ in range(150)]:
        (finding,) = findings("\n" * padding + FAILURE + "\n" * 5000)
        assert (finding.extra["line"], finding.symbols) == (padding + 1, [FAILURE.split()[-1]])


def test_a_truncated_archive_gives_what_it_holds():
    packed = gzip.compress(FAILURE.encode() + random.Random(1).randbytes(50_000))
    report = explain(io.BytesIO(packed[:-9000]), Settings())
    assert [each.code for each in report.findings] == ["underlinked", "not-audited"]


def test_memory_stays_constant():
    stream = io.BytesIO(b"x" * 40_000_000)
    tracemalloc.start()
    explain(stream, Settings())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8_000_000


def test_a_probe_that_the_build_outlived_is_not_the_failure():
    log = "x.c: undefined reference to `pthread_create'\n-- Configuring done\n"
    assert [finding.severity for finding in findings(log)] == ["warning"]
    assert code_of(log + "a.cpp:1:1: error: expected ';'\n") == "build-failure"


def test_warnings_are_not_failures(tmp_path):
    log = WARNINGS + "image.py:13: UserWarning: Failed to load image Python extension: " + FAILURE.partition(": ")[2]
    log += "Library libcuda.so.1 not found for /apps/y/lib/liby.so, but ignored since it is on the exception list\n"
    result = cli("explain", write(tmp_path / "log", log))
    assert result.returncode == 0 and "error[" not in result.stdout


def test_standard_input_gives_the_audits_json_shape():
    report = cli_json("explain", "-", stdin=FAILURE * 3)
    assert report["schema"] == 1 and [(each["code"], each["files"]) for each in report["findings"]] == [
        ("underlinked", ["/x/_C.so"])
    ]


@pytest.mark.parametrize(
    "step", ["FAILED: a{0}.o\nc++ -c a{0}.cpp\n{1}\n", "c++ -c a{0}.cpp\n{1}\nmake: *** [Makefile:2: a{0}.o] Error 1\n"]
)
def test_a_known_cause_among_the_errors_of_a_build_that_keeps_going(step, monkeypatch):
    errors = [f"a{n}.cpp:1:9: error: expected primary-expression before ';' token" for n in range(2000)]
    errors[1500] = "a1500.cpp:1:10: fatal error: cudnn.h: No such file or directory"
    read = []
    monkeypatch.setattr(scan, "readable_lines", lambda data: read.append(data) or readable_lines(data))
    assert code_of("".join(step.format(n, error) for n, error in enumerate(errors))) == "missing-dependency"
    assert len(read) < 100  # the lines around an error are slow to read


def test_no_suite_is_offered_for_exclusion_whose_name_starts_that_of_another(lab):
    lines = [f"Running {suite} 1/1 ... [now]" for suite in ("test_nn", "test_nnapi", "test_torch")]
    lines += [
        f"FAILED {suite}.py::T::test_it - AssertionError\n{suite} 1/1 failed!" for suite in ("test_nn", "test_torch")
    ]
    (finding,) = cli_json("explain", write(lab.home / "log", "\n".join(lines)))["findings"]
    assert finding["tests"]["exclude"] == ["test_torch"] and "Excluding test_nn would drop test_nnapi" in finding["fix"]
