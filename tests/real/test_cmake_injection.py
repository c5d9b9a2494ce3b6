"""Bare link names get real targets, on real CMake releases, without harm to what a project or site has set."""

import os
import shutil
import sys

import pytest

import provision
from cmake_project import USES_RE2, Project, ops, prefixes
from lab import run, write
from small_site import EXAMPLES

USES_BOTH = USES_RE2 + '#include <sentencepiece_processor.h>\nint length = sentencepiece::Length("ab");\n'
RELEASES = ["3.20.5", "3.23.3", "4.*"]


def on_path(release):
    return f"{provision.cmake_bin(release)}:{os.environ['PATH']}"


@pytest.fixture
def project(lab, standins):
    def make(body, code=USES_RE2, **variables):
        return Project(lab.home / "project", body, code, **{"CMAKE_PREFIX_PATH": prefixes(standins), **variables})

    return make


def assert_cured(lab, project, result):
    assert result.returncode == 0, result.stdout + result.stderr
    assert project.verdicts == []
    assert lab.dlopen(project.library).returncode == 0


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
@pytest.mark.parametrize("release", RELEASES)
def test_targets_and_cxx17_in_a_subfolder(lab, project, release, generator):
    subject = project("add_subdirectory(sub)", PATH=on_path(release), CMAKE_GENERATOR=generator)
    write(subject.home / "sub/CMakeLists.txt", ops("PRIVATE re2 $<$<BOOL:1>:sentencepiece>"))
    write(subject.home / "sub/ops.cpp", USES_BOTH)
    subject.library = subject.home / "build/sub/libops.so"
    assert_cured(lab, subject, subject.build())
    assert len(subject.report["changes"]) == 2


def test_without_torchhooks_the_build_succeeds_and_the_library_is_broken(lab, project, standins):
    subject = project(ops("re2"), CPATH=standins / "RE2/include", LIBRARY_PATH=standins / "RE2/lib")
    assert subject.build_plainly().returncode == 0
    assert "absl" in lab.dlopen(subject.library).stderr
    assert_cured(lab, subject, subject.build())  # in the folder that is already configured


@pytest.mark.parametrize("release", RELEASES)
def test_cmake_called_by_its_full_path(lab, project, standins, release):
    subject = project(ops("re2"), CPATH=standins / "RE2/include", LIBRARY_PATH=standins / "RE2/lib")
    result = subject.build(cmake=provision.cmake_bin(release) / "cmake")
    if release == "3.20.5":
        assert subject.verdicts == [("warning", "injection-skipped")] and "without the injection" in result.stderr
    else:
        assert_cured(lab, subject, result)


def test_a_cmake_too_old_for_any_injection_is_reported(project):
    subject = project(ops("m"), "", PATH=on_path("3.18.4.post1"))
    assert subject.build().returncode == 0
    assert subject.verdicts == [("warning", "injection-skipped")]


@pytest.mark.parametrize("body", ["project(p NONE)", "project(p C)\nmessage(FATAL_ERROR refused)"])
def test_no_injection_is_missed_where_nothing_would_be_compiled(project, body):
    subject = project("", "")
    write(subject.home / "CMakeLists.txt", f"cmake_minimum_required(VERSION 3.18)\n{body}\n")
    subject.build(cmake=provision.cmake_bin("3.20.5") / "cmake")
    assert ("warning", "injection-skipped") not in subject.verdicts


@pytest.mark.parametrize("release", ["3.20.5", "4.*"])
def test_beside_a_sites_toolchain_file_and_includes(lab, project, release):
    names = ["CMAKE_TOOLCHAIN_FILE", "CMAKE_PROJECT_INCLUDE", "CMAKE_PROJECT_INCLUDE_BEFORE"]
    options = [f"-D{name}={write(lab.home / f'{name}.cmake', f'set(SAW_{name} 1)')}" for name in names]
    check = "".join(f"if(NOT SAW_{name})\nmessage(FATAL_ERROR lost)\nendif()\n" for name in names)
    subject = project(ops("re2", check), PATH=on_path(release))
    assert_cured(lab, subject, subject.build(" ".join(options)))
    assert_cured(lab, subject, subject.build())


@pytest.mark.parametrize("cmake", ["cmake", shutil.which("cmake")])
def test_beside_a_toolchain_file_in_the_environment(lab, project, cmake):
    toolchain = write(lab.home / "site.cmake", "set(CMAKE_CXX_FLAGS_INIT -DFROM_SITE)")
    subject = project(ops("re2"), "#ifndef FROM_SITE\n#error\n#endif\n" + USES_RE2, CMAKE_TOOLCHAIN_FILE=toolchain)
    assert_cured(lab, subject, subject.build(cmake=cmake))


@pytest.mark.parametrize("cmake", ["cmake", shutil.which("cmake")])
def test_the_build_folder_outlives_the_run(lab, project, cmake):
    subject = project(ops("m"), "")
    subject.build(cmake=cmake)
    (subject.home / "CMakeLists.txt").touch()
    assert run("cmake", "--build", subject.home / "build", "--clean-first").returncode == 0


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
@pytest.mark.parametrize("release", RELEASES)
def test_the_cures_hold_when_only_the_configure_step_is_wrapped(lab, project, release, generator):
    subject = project(ops("re2"), PATH=on_path(release), CMAKE_GENERATOR=generator)
    subject.under_torchhooks("cmake", "-B", "build")
    assert_cured(lab, subject, run("cmake", "--build", "build", cwd=subject.home, **subject.variables))


@pytest.mark.parametrize(
    "own",
    [
        "add_library(re2 STATIC own.cpp)\nset_property(TARGET re2 PROPERTY POSITION_INDEPENDENT_CODE ON)",
        "find_package(re2)\nadd_library(re2 ALIAS re2::re2)",
        "cmake_language(DEFER CALL add_library re2 SHARED own.cpp)",
    ],
)
def test_a_vendored_or_aliased_target_is_left_alone(lab, project, own):
    subject = project(ops("re2", after=own), "")
    write(subject.home / "own.cpp", "")
    assert_cured(lab, subject, subject.build())
    assert subject.report["changes"] == []


@pytest.mark.parametrize("method", ["pkg-config", "file"])
def test_lookup_without_a_cmake_package_in_an_awkward_prefix(lab, project, standins, method):
    home = lab.home / "it's a $prefix"
    for name in ("RE2", "Abseil"):
        shutil.copytree(standins / name, home / name, ignore=shutil.ignore_patterns("cmake"))
    if method == "pkg-config":
        flags = (
            'Cflags: "-I${pcfiledir}/../../include"\nLibs: "-L${pcfiledir}/.." -lre2\nLibs.private: -labsl_strings\n'
        )
        write(
            home / "RE2/lib/pkgconfig/re2.pc",
            "Name: re2\nDescription: x\nVersion: 1\n" + flags.replace("${pcfiledir}", str(home / "RE2/lib/pkgconfig")),
        )
    # CMake's own Makefiles cannot take such a path.
    subject = project(ops("re2"), CMAKE_PREFIX_PATH=prefixes(home, "RE2", "Abseil"), CMAKE_GENERATOR="Ninja")
    assert_cured(lab, subject, subject.build())
    assert ("pkg-config" in subject.report["changes"][0]) == (method == "pkg-config")


def test_a_dependencys_bare_file_beats_the_systems_package(lab, project, standins):
    for name in ("RE2", "Abseil"):
        shutil.copytree(standins / name, lab.home / name, ignore=shutil.ignore_patterns("cmake"))
    system = prefixes(standins, "RE2", "Abseil").replace(":", ";")
    subject = project(
        ops("re2", f'list(PREPEND CMAKE_SYSTEM_PREFIX_PATH "{system}")'),
        CMAKE_PREFIX_PATH=prefixes(lab.home, "RE2", "Abseil"),
    )
    assert_cured(lab, subject, subject.build())
    assert str(lab.home / "RE2/lib/libre2.a") in subject.report["changes"][0]


def test_a_sites_own_target_and_standard(lab, project):
    lab.library("dep/lib/libsite.so", "int from_site(void) { return 1; }")
    code = '#include <optional>\nextern "C" int from_site(); std::optional<int> n = from_site();'
    subject = project(ops("mine"), code, CMAKE_PREFIX_PATH=lab.home / "dep")
    subject.settings('cxx_standard = 17\n[targets.mine]\nlibrary = "site"\n')
    assert_cured(lab, subject, subject.build())


def test_warn_mode_changes_and_stops_nothing(lab, project, standins):
    subject = project(ops("re2"), CPATH=standins / "RE2/include", LIBRARY_PATH=standins / "RE2/lib")
    assert subject.build(TORCHHOOKS_MODE="warn").returncode == 0
    assert "absl" in lab.dlopen(subject.library).stderr
    assert subject.report["changes"][0].startswith("would") and subject.report["findings"][0]["would_stop"]


def test_under_pips_build_isolation_with_its_own_cmake(lab, standins):
    source = shutil.copytree(EXAMPLES / "minitext", lab.home / "source")
    write(source / "pyproject.toml", '[build-system]\nrequires = ["setuptools", "cmake"]\n')
    subject = Project(lab.home / "elsewhere", "", CMAKE_PREFIX_PATH=prefixes(standins))
    result = subject.under_torchhooks(sys.executable, "-m", "pip", "install", "--target", lab.home / "site", source)
    assert result.returncode == 0 and subject.verdicts == [], result.stderr
    assert (
        run(sys.executable, "-c", "import minitext as m; print(m.count_a('Banana'))", cwd=lab.home / "site").stdout
        == "3\n"
    )


def test_awkward_temporary_and_project_folders(lab, standins):
    temporary = lab.home / 'a; $(touch x) "b'
    temporary.mkdir()
    subject = Project(
        lab.home / "it's $HOME here", ops("re2"), CMAKE_PREFIX_PATH=prefixes(standins), CMAKE_GENERATOR="Ninja"
    )
    assert_cured(lab, subject, subject.build(TMPDIR=temporary))
