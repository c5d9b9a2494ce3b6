"""The early stops and the resume command, under the `spack` on PATH."""

import re
import shutil

import pytest

from counting import CANNOT_LOAD, FEW, LATE, SOURCES, Counting, other_group, resume_line, twice
from following import append, snippets
from lab import WITHOUT_PRIVILEGES, run, write
from spack_site import SpackSite, version_of

pytestmark = pytest.mark.skipif(
    not shutil.which("spack"), reason="no spack on PATH, so the Spack adapter was not tested"
)
ON = {"TORCHHOOKS_SPACK": "on"}
OVER_TORCH = "depends_on('py-torch', type=('build', 'link', 'run'))"
# Spack has no setting for a read-only installation, and must itself be able to write to the directories.
READ_ONLY = (
    "@run_after('install')",
    "def protect(self): which('find')(self.prefix.lib, '-type', 'f', '-exec', 'chmod', 'a-w', '{}', '+')",
)
BROKEN = "int g(void) { return undeclared; }"


@pytest.fixture(scope="module")
def site(tmp_path_factory, standins):
    site = SpackSite(tmp_path_factory.mktemp("spack"), standins)
    site.add_package("py-torch", "BundlePackage", None, "version('2.6.0')")
    site.builtin = site.pruned_builtin("with-ninja", "ninja")
    site.use_repositories(trial=site.repository)
    site.externals["all"] = {"permissions": {"read": "group", "write": "user", "group": other_group()}}
    site.declare_external(f"ninja@{version_of('ninja', '--version')}", "/usr")
    return site


def counted(site, project, name, *body, after=""):
    """Spack's compiler wrapper calls the compiler by its full path, so a launcher counts."""
    count = "#!/bin/sh\nfor word; do case $word in */part??.c | */late.c)\n"
    count += f'echo "${{word##*/}}" >> {project.home}/compiled\n'
    count += f'[ ! -f {project.home}/trap ] || . {project.home}/trap;; esac; done\nexec "$@"\n'
    write(project.home / "count", count).chmod(0o755)
    text = (project.source / "CMakeLists.txt").read_text()
    text = text.replace(
        "add_library(core", "add_link_options(-Wl,--build-id=none)\nadd_library(core"
    )  # it covers the stage's path
    write(
        project.source / "CMakeLists.txt",
        text.replace("file(GLOB", f"set(CMAKE_C_COMPILER_LAUNCHER {project.home}/count)\nfile(GLOB"),
    )
    return site.add_package(name, "CMakePackage", project.source, OVER_TORCH, *body, after=after)


def install(site, *arguments):
    return site.spack("install", "-j1", *arguments, launcher=WITHOUT_PRIVILEGES, **ON)


def resume(command):
    result = run(*WITHOUT_PRIVILEGES, "sh", "-c", command)
    result.output = result.stdout + result.stderr
    return result


def installed(prefix):
    paths = (path for path in prefix.rglob("*") if ".spack" not in path.parts[len(prefix.parts) :])
    files = {path: (path.lstat().st_mode, path.lstat().st_gid, path.is_file() and path.read_bytes()) for path in paths}
    return files, re.sub(r'(?s)"seconds": \{.*?\}', "", (prefix / ".spack/torchhooks-report.json").read_text())


def assert_like_a_fresh_build(site, name):
    resumed, library = installed(site.prefix(name)), site.prefix(name) / "lib/libcore.so"
    assert (library.group(), library.stat().st_mode & 0o027) == (other_group(), 0)
    assert not [path for path in site.home.glob(f"stage/*-{name}-*") if path.is_dir()]
    assert install(site, "--overwrite", "-y", name).returncode == 0
    assert resumed == installed(site.prefix(name))


def test_after_a_compile_error_and_then_an_audit_error(site, lab):
    project = Counting(lab.home).write(part30_c=BROKEN, **CANNOT_LOAD)
    recipe = counted(site, project, "mended", "generator('ninja')", *READ_ONLY)
    recipe.write_text(recipe.read_text().replace("import CMakePackage,", "import generator, CMakePackage,"))
    failed, first = install(site, "mended"), project.take()
    assert failed.returncode != 0 and re.search(r"^kept +[\d.]+ MB in ", failed.output, re.M), failed.output
    append(recipe, "    def patch(self): filter_file('undeclared', '0', 'part30.c')")
    failed, second = resume(resume_line(failed.output)), project.take()
    assert failed.returncode != 0 and "undefined-symbol" in failed.output, failed.output
    assert twice(first + second) == ["part30.c"] and len(set(first + second)) == SOURCES
    append(recipe, "    torchhooks_waive = [{'code': 'undefined-symbol', 'reason': 'its host defines it'}]")
    resumed = resume(resume_line(failed.output))
    assert (resumed.returncode, project.take()) == (0, []), resumed.output
    assert_like_a_fresh_build(site, "mended")


def test_after_sigkill_and_then_a_failed_test(site, lab):
    project = Counting(lab.home).write(f"enable_testing()\nadd_test(NAME t COMMAND test -e {lab.home}/ready)")
    counted(site, project, "killed", *READ_ONLY)
    project.trap(
        f"case $word in */part30.c) rm {lab.home}/trap; pkill -KILL -f {site.home}/config; kill -KILL 0 ;; esac"
    )
    killed, first = (
        site.spack("install", "-j1", "--test=root", "killed", launcher=["setsid", "-w"], **ON),
        project.take(),
    )
    assert "resume  " not in killed.output
    failed, second = resume(re.search("go on with: (.*)", killed.output)[1]), project.take()
    assert failed.returncode != 0 and twice(first + second) == ["part30.c"], failed.output
    write(lab.home / "ready", "")
    resumed = resume(resume_line(failed.output))
    assert (resumed.returncode, project.take()) == (0, []), resumed.output
    assert_like_a_fresh_build(site, "killed")


def test_a_library_that_cannot_load_never_reaches_its_tests(site, lab):
    tests = f"enable_testing()\nadd_test(NAME t COMMAND touch {lab.home}/ran)"
    project = Counting(lab.home).write(tests=tests, **CANNOT_LOAD)
    counted(site, project, "gated")
    result = install(site, "--test=root", "gated")
    assert result.returncode != 0 and "undefined-symbol" in result.output and not (lab.home / "ran").exists()


def test_a_refused_flag_shows_early_and_its_tried_fix_works(site, lab):
    project = Counting(lab.home).write(LATE + "target_compile_options(late PRIVATE -mvsx-of-power)", late_c="int g;")
    recipe = counted(site, project, "refused")
    failed = install(site, "refused")
    assert failed.returncode != 0 and len(set(project.take())) <= FEW
    fix = re.search(r"  fix +(.*`)", failed.output)[1]
    append(recipe, f"    {snippets(fix)[0]}")
    assert resume(resume_line(failed.output)).returncode == 0


def test_the_bad_patches_of_a_later_package_stop_the_install_at_its_start(site, lab):
    project = Counting(lab.home).write()
    counted(site, project, "earlier")
    recipe = counted(site, project, "later", "depends_on('earlier')", "patch('merged.patch')", "patch('stale.patch')")
    for name, new in (("merged", "#define OWN 0"), ("stale", "// new")):
        write(recipe.with_name(f"{name}.patch"), f"--- a/own.h\n+++ b/own.h\n@@ -1 +1 @@\n-// old\n+{new}\n")
    for result in (install(site, "later"), site.spack("torchhooks", "preflight", "later")):
        assert result.returncode != 0 and project.take() == []
        assert "merged.patch does not apply, because" in result.output and "stale.patch does not apply" in result.output


def test_a_stale_cmake_directory_in_the_source_is_named_and_the_fix_works(site, lab):
    project = Counting(lab.home).write("message(FATAL_ERROR absent)")
    run("cmake", "-B", "build", cwd=project.source)
    script = "test -e build/CMakeCache.txt || cmake -B build; cmake --build build && cmake --install build --prefix $0"
    body = (
        "depends_on('cmake', type='build')",
        "depends_on('gmake', type='build')",
        f"def install(self, _, prefix): which('sh')('-c', {script!r}, prefix)",
    )
    recipe = site.add_package("stale", "Package", project.write().source, OVER_TORCH, *body)
    failed = install(site, "stale")
    append(recipe, f"    {re.search('`(def patch.*)`', failed.output)[1]}")
    resumed = resume(resume_line(failed.output))
    assert resumed.returncode == 0, resumed.output
