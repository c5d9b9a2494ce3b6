"""A project whose many small sources stand for hours of compiling, and a compiler that counts its real runs."""

import grp
import json
import os
import re
import sys
from collections import Counter

from lab import run, write

SOURCES = 30
FEW = 10
NINJA, MAKE = "Ninja", "Unix Makefiles"
LATE = "add_library(late SHARED late.c)\ntarget_link_libraries(late core)\ninstall(TARGETS late DESTINATION lib)\n"
# The linker lets this program through, and the loader refuses it.
CANNOT_LOAD = {
    "more": "add_executable(app main.c)\ntarget_link_libraries(app core -Wl,--allow-shlib-undefined)\n"
    "install(TARGETS app)\n",
    "main_c": "int h(void); int main(void) { return h(); }",
    "part39_c": "int absent(void); int h(void) { return absent(); }",
}
# For a URL, CMake would wait 85 seconds between its attempts.
DOWNLOAD = (
    'include(ExternalProject)\nExternalProject_Add(zextra GIT_REPOSITORY http://127.0.0.1:1/a CONFIGURE_COMMAND "")'
)
IN_THE_BUILD = "target_include_directories(late PRIVATE ${CMAKE_BINARY_DIR})\n"
# How a project may use a header that a later step makes: its CMake lines, and the source.
GENERATED_LATE = {
    "absent": ("", "#include <made.h>\nint g = MADE;"),
    "a placeholder that fails": (
        'file(WRITE ${CMAKE_BINARY_DIR}/made.h "#error not yet")\n',
        "#include <made.h>\nint g = MADE;",
    ),
    "a placeholder that compiles": (
        'file(WRITE ${CMAKE_BINARY_DIR}/made.h "#define MADE 1")\n',
        "#include <made.h>\nint g = MADE;",
    ),
    "optional": ("", "#if __has_include(<made.h>)\n#include <made.h>\nint g = MADE;\n#else\nint g;\n#endif"),
}
_EXTENSIONS = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
first = CppExtension("first", [f"part{{n}}.cpp" for n in range(10, 24)])
second = CppExtension("second", ["late.cpp", "part10.cpp"], extra_compile_args=[{flag!r}])
command = BuildExtension.with_options(use_ninja={ninja})
setup(name="many", ext_modules=[first, second], cmdclass={{"build_ext": command}})
"""
_COMPILER = r"""#!/bin/sh
for word; do
    case $word in
        */part[0-9]*.c | part[0-9]*.c | *part[0-9]*.cpp | *late.c | *late.cpp)
            case " $* " in *" -c "*) ;; *) break ;; esac
            echo "${{word##*/}}" >> {home}/compiled
            [ ! -f {home}/trap ] || . {home}/trap ;;
    esac
done
exec /usr/bin/{name} "$@"
"""


class Counting:
    def __init__(self, home):
        self.home, self.source, self.prefix = home, home / "many", home / "compilers"
        for name in ("gcc", "g++", "cc", "c++"):
            write(self.prefix / f"bin/{name}", _COMPILER.format(home=home, name=name)).chmod(0o755)
        self.variables = {"CC": self.prefix / "bin/gcc", "CXX": self.prefix / "bin/g++"}
        self.take()

    def write(self, more="", languages="C", tests="", **texts):
        """The library `core` has part10.c and so on. `part25_c="..."` goes in front of that file, or makes it."""
        files = {
            f"part{n}.c": f'#include "own.h"\nint f{n}(void) {{ return OWN + {n}; }}\n' for n in range(10, 10 + SOURCES)
        }
        files["own.h"] = "#define OWN 0\n"
        for key, text in texts.items():
            name = ".".join(key.rsplit("_", 1))
            files[name] = f"{text}\n{files.get(name, '')}"
        files["CMakeLists.txt"] = (
            f"cmake_minimum_required(VERSION 3.20)\nproject(many {languages})\nfile(GLOB PARTS part*.c)\n"
            f"add_library(core SHARED ${{PARTS}})\ninstall(TARGETS core DESTINATION lib)\n{more}\n{tests}\n"
        )
        for name, text in files.items():
            write(self.source / name, text)
        return self

    def trap(self, shell):
        """Runs in each counted compile, where $word is the source."""
        write(self.home / "trap", shell)

    def take(self):
        """Returns the sources that were compiled since the last call, in their order."""
        log = self.home / "compiled"
        names = log.read_text().split() if log.exists() else []
        write(log, "")
        return names

    def script(self, generator, build="cmake --build build -j1"):
        return ["sh", "-c", f"rm -rf build && cmake -S many -B build -G '{generator}' && {build}"]

    def plainly(self, *arguments):
        return run(*self.script(*arguments), cwd=self.home, **self.variables), self.take()

    def supervised(self, *arguments, **variables):
        return self.under_run(*self.script(*arguments), **variables)

    def under_run(self, *command, **variables):
        report = self.home / "report.json"
        words = [sys.executable, "-m", "torchhooks", "run", "--report", report, "--", *command]
        result = run(*words, cwd=self.home, **{**self.variables, **variables})
        result.output, self.findings = result.stdout + result.stderr, json.loads(report.read_text())["findings"]
        assert "internal-error" not in result.output, result.output
        return result, self.take()

    def objects(self):
        return {path.name: path.read_bytes() for path in self.home.glob("build/**/*.dir/**/*.o")}


def twice(names):
    return [name for name, times in Counter(names).items() if times > 1]


def resume_line(output):
    (command,) = re.findall(r"^resume  (.*)$", output, re.M)
    return command


def write_extensions(folder, flag, ninja):
    """Two extensions of torch's BuildExtension. Only the second has the flag."""
    for name in ["late", *(f"part{n}" for n in range(10, 24))]:
        write(folder / f"{name}.cpp", f"int {name}() {{ return 1; }}")
    write(folder / "setup.py", _EXTENSIONS.format(flag=flag, ninja=ninja))


def other_group():
    groups = [group for group in grp.getgrall() if os.geteuid() == 0 or group.gr_gid in os.getgroups()]
    return groups[-1].gr_name
