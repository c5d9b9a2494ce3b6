"""Healthy CMake projects from Debian's source packages build under `torchhooks run`, and what the checks cost.

Two builds differ by more than the checks take, so only the steps that hold checks are timed both ways.
"""

import json
import re

import provision
from measure import TORCHHOOKS, once

PROJECTS = {
    ("abseil", "trixie"): "-DCMAKE_CXX_STANDARD=17 -DBUILD_TESTING=OFF",
    ("re2", "trixie"): "-DCMAKE_CXX_STANDARD=17",
    ("sentencepiece", "bookworm"): "-DSPM_ENABLE_TCMALLOC=OFF",
    ("fmtlib", "trixie"): "-DFMT_TEST=OFF -DFMT_DOC=OFF",
    ("yaml-cpp", "trixie"): "-DYAML_CPP_BUILD_TESTS=OFF",
}


def main(scratch):
    all_builds = all_checks = 0
    for (name, suite), options in PROJECTS.items():
        build, report = scratch / name, scratch / "report.json"
        variables = {"CMAKE_PREFIX_PATH": scratch / "prefix", "LD_LIBRARY_PATH": scratch / "prefix/lib"}
        configure = ["cmake", "-GNinja", "-S", provision.debian_source(name, suite), *options.split()]
        configure += [
            "-DCMAKE_BUILD_TYPE=Release",
            "-DBUILD_SHARED_LIBS=ON",
            f"-DCMAKE_INSTALL_PREFIX={scratch}/prefix",
        ]
        checked = [*TORCHHOOKS, "run", "--report", report, "--"]

        def relink(prefix, build=build, variables=variables):
            libraries = [path for path in build.rglob("*.so*") if re.search(r"\.so[\d.]*$", path.name)]
            for path in libraries:
                path.unlink()
            return once([*prefix, "ninja", "-j1", "-C", build], **variables).seconds

        plain_configure = once([*configure, "-B", scratch / f"{name}-plain"], **variables)
        costs, findings = [], []
        for command in ([*configure, "-B", build], ["ninja", "-j2", "-C", build]):
            costs.append(once([*checked, *command], **variables))
            findings += [f"{each['severity']}[{each['code']}]" for each in json.loads(report.read_text())["findings"]]
        added = costs[0].seconds - plain_configure.seconds + relink(checked) - relink([])
        once(["cmake", "--install", build])
        total = sum(cost.seconds for cost in costs)
        all_builds, all_checks = all_builds + total, all_checks + added
        statuses = [cost.status for cost in costs]
        print(
            f"{name}: exit {statuses}, findings {findings},",
            f"build {total:.0f} s, checks {added:.2f} s ({added / total:.1%})",
            flush=True,
        )
    print(f"together: build {all_builds:.0f} s, checks {all_checks:.2f} s ({all_checks / all_builds:.1%})")
