"""Writes one build's CMake cures as a patch that adds plain CMake to the top of the project's CMakeLists.txt."""

import re
from collections.abc import Iterator, Mapping, Sequence

from .roots import split_root

_STANDARD = """\
function(site_raise_standard folder)
  get_property(targets DIRECTORY "${{folder}}" PROPERTY BUILDSYSTEM_TARGETS)
  get_property(children DIRECTORY "${{folder}}" PROPERTY SUBDIRECTORIES)
  foreach(target IN LISTS targets)
    get_property(type TARGET "${{target}}" PROPERTY TYPE)
    if(NOT type MATCHES "UTILITY|INTERFACE" AND CMAKE_CXX_COMPILER_LOADED)
      target_compile_features("${{target}}" PRIVATE cxx_std_{standard})
    endif()
  endforeach()
  foreach(child IN LISTS children)
    site_raise_standard("${{child}}")
  endforeach()
endfunction()
site_raise_standard("${{CMAKE_CURRENT_SOURCE_DIR}}")"""

Step = Sequence[str]  # the kind of step, then its arguments, as building/cmake/cures.cmake writes them


def reasons_for(steps: Sequence[Step], cache: Mapping[str, str]) -> list[str]:
    names = [words[0] for kind, *words in steps if kind in ("target", "global")]
    reasons = [f"give the bare link names {', '.join(names)} targets that bring their dependencies"] if names else []
    reasons += ["point the gloo target at libgloo, not libgloo_cuda" for kind, *_ in steps if kind == "location"]
    reasons += [f"compile as C++{words[0]} or later" for kind, *words in steps if kind == "standard"]
    return reasons + [f"build for the site's GPUs ({name})" for name in cache]


def hunk(path: str, steps: Sequence[Step], cache: Mapping[str, str], roots: Mapping[str, str]) -> str:
    """Returns a hunk without context lines, which applies whatever the other patches have done to the file."""
    # The cache entries are lists of GPUs, which the exported easyconfig puts into these variables.
    variables = {name: "PYTORCH_ROCM_ARCH" if "gfx" in value else "CUDAARCHS" for name, value in cache.items()}
    lines = [f'set({name} "$ENV{{{variable}}}" CACHE STRING "")' for name, variable in variables.items()]
    if steps:
        lines += [
            "# This runs when the project has defined all its targets. It needs CMake 3.19.",
            "cmake_policy(PUSH)",
            "cmake_policy(VERSION 3.19)",
            "function(site_mend_targets)",
            *(f"  {line}" for line in _commands(steps, roots)),
            "endfunction()",
            "cmake_language(DEFER CALL cmake_language DEFER CALL site_mend_targets)",
            "cmake_policy(POP)",
        ]
    added = "".join(f"+{line}\n" for line in [*lines, ""])
    end = "\t" if " " in path else ""  # a tab tells `patch` where a name with spaces ends
    return f"--- a/{path}{end}\n+++ b/{path}{end}\n@@ -0,0 +1,{len(lines) + 1} @@\n{added}"


def _commands(steps: Sequence[Step], roots: Mapping[str, str]) -> Iterator[str]:
    scripts: dict[str, str] = {}
    for kind, name, *rest in steps:
        values = " ".join(scripts.get(word) or _word(word, roots) for word in rest)
        target = _word(name, roots)
        if kind == "package":
            yield f"find_package({target} CONFIG REQUIRED HINTS {values})"
        elif kind == "target":
            yield f"add_library({target} INTERFACE IMPORTED GLOBAL)"
        elif kind == "global":
            yield f"set_property(TARGET {target} PROPERTY IMPORTED_GLOBAL TRUE)"
        elif kind == "append":
            yield f"set_property(TARGET {target} APPEND PROPERTY {values})"
        elif kind == "location":
            yield f"set_property(TARGET {target} PROPERTY IMPORTED_LOCATION {values})"
        elif kind == "standard":
            yield from _STANDARD.format(standard=int(name)).split("\n")
        elif kind == "group":
            scripts[name] = f'"${{CMAKE_BINARY_DIR}}/group-{len(scripts) + 1}.a"'
            yield "# These need each other in an unknown order, so a linker script groups them."
            yield f"file(GLOB members {values})"
            yield r'list(JOIN members "\" \"" members)'
            yield rf'file(WRITE {scripts[name]} "GROUP(AS_NEEDED(\"${{members}}\"))\n")'


def _word(text: str, roots: Mapping[str, str]) -> str:
    variable, rest = split_root(text, roots)
    if not variable and re.fullmatch(r"[\w:+./-]+", text, re.ASCII):
        return text
    escaped = re.sub(r'([\\"$])', r"\\\1", rest)
    return f'"$ENV{{{variable}}}{escaped}"' if variable else f'"{escaped}"'
