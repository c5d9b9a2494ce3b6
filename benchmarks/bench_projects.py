"""Healthy CMake projects from Debian's source packages build under `torchhooks run`, and what the checks cost.

Two builds differ by more than the checks take, so only the steps that hold checks are timed both ways.
"""

import json
import shlex

import provision
from measure import TORCHHOOKS, medians, once

PROJECTS = {
    ("abseil", "trixie"): "-DCMAKE_CXX_STANDARD=17 -DBUILD_TESTING=OFF",
    ("re2", "trixie"): "-DCMAKE_CXX_STANDARD=17",
    ("sentencepiece", "bookworm"): "-DSPM_ENABLE_TCMALLOC=OFF",
    ("fmtlib", "trixie"): "-DFMT_TEST=OFF -DFMT_DOC=OFF",
    ("yaml-cpp", "trixie"): "-DYAML_CPP_BUILD_TESTS=OFF",
}
UNLINK = "find . -regex '.*[.]so[.0-9]*' -delete"


def main(scratch):
    all_builds = all_checks = 0
    prefix, report = scratch / "prefix", scratch / "report.json"
    for (name, suite), options in PROJECTS.items():
        (scratch / name).mkdir()
        where = {"cwd": scratch / name, "CMAKE_PREFIX_PATH": prefix, "LD_LIBRARY_PATH": prefix / "lib"}
        configure = ["cmake", "-GNinja", str(provision.debian_source(name, suite)), *options.split()]
        configure += ["-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=ON", f"-DCMAKE_INSTALL_PREFIX={prefix}"]
        plain = ["sh", "-c", f"{UNLINK} && {shlex.join(configure)} && ninja -j2"]
        checked = [*TORCHHOOKS, "run", "--report", report, "--", *plain]

        build = once(checked, **where)
        findings = [f"{each['severity']}[{each['code']}]" for each in json.loads(report.read_text())["findings"]]
        without, with_checks = medians(plain, checked, **where)
        added = with_checks.seconds - without.seconds
        once(["cmake", "--install", "."], **where)
        all_builds, all_checks = all_builds + build.seconds, all_checks + added
        print(
            f"{name}: exit {build.status}, findings {findings},",
            f"build {build.seconds:.0f} s, checks {added:.2f} s ({added / build.seconds:.1%})",
            flush=True,
        )
    print(f"together: build {all_builds:.0f} s, checks {all_checks:.2f} s ({all_checks / all_builds:.1%})")
