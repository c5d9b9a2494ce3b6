"""What the injection and the link-line check add to configuring 1,000 targets that link the real static RE2."""

import provision
from cmake_project import Project
from measure import TORCHHOOKS, medians

TARGETS = """find_package(re2 REQUIRED)
foreach(n RANGE 1 1000)
  add_library(t${n} SHARED ops.cpp)
  target_link_libraries(t${n} PRIVATE re2::re2)
endforeach()
"""


def main(scratch):
    project, prefix = Project(scratch, TARGETS), provision.static_re2()
    for generator in ("Ninja", "Unix Makefiles"):
        variables = {"CMAKE_GENERATOR": generator, "CMAKE_PREFIX_PATH": f"{prefix}/re2:{prefix}/abseil"}
        configure = ["sh", "-c", "rm -rf build && cmake -B build"]
        plain, ours = medians(configure, [*TORCHHOOKS, "run", "--", *configure], cwd=project.home, **variables)
        print(
            f"{generator}: cmake {plain.seconds:.1f} s,",
            f"torchhooks adds {ours.seconds - plain.seconds:.1f} s, exit {ours.status}",
        )
