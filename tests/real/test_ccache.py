from cmake_project import Project, ops, prefixes
from lab import run


def test_ccache_still_hits(lab, standins):
    launchers = {"CMAKE_CXX_COMPILER_LAUNCHER": "ccache", "CMAKE_CXX_LINKER_LAUNCHER": "ccache"}
    project = Project(
        lab.home / "project",
        ops("re2"),
        CMAKE_PREFIX_PATH=prefixes(standins),
        CCACHE_DIR=lab.home / "cache",
        **launchers,
    )
    assert project.build().returncode == 0
    assert project.under_torchhooks("cmake", "--build", "build", "--clean-first").returncode == 0
    assert "direct_cache_hit\t1" in run("ccache", "--print-stats", CCACHE_DIR=lab.home / "cache").stdout
