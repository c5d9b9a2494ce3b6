"""A project whose many small sources stand for hours of compiling, and a compiler that counts its real runs."""

import json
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
