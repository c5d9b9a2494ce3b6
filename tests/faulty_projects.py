"""Projects whose faults the tests mend by following the printed fix."""

import sysconfig

from following import module_source
from lab import defines, uses, write

PACKAGES = f"lib/python{sysconfig.get_python_version()}/site-packages"
ODD_FOLDER = "lib/in 100%"
ONLY_THE_AUDIT = {"checks": {"link_lines": False, "after_link": False}}  # so that one build shows every fault
GREET = "#include <string>\nint greet(const std::string&)"
TLS = '__thread char block[8] __attribute__((tls_model("initial-exec"), aligned(128))); char *tls() { return block; }'
IMPORT_ALL = "import shared, archived, strings, inner, threads"
FAULTY_FIXES = ("-lzip", "-lpack", "-D_GLIBCXX", "an RPATH or RUNPATH", "noexecstack", "LD_PRELOAD")
COPIES = ["def install(self, spec, prefix):", "    install_tree('.', prefix)"]


def cmake_project(folder, body):
    header = (
        f"cmake_minimum_required(VERSION 3.18)\nproject(p C CXX)\ninclude_directories({sysconfig.get_path('include')})"
    )
    function = f"""function(module name file)
      add_library(${{name}} MODULE ${{file}})
      set_target_properties(${{name}} PROPERTIES PREFIX "")
      target_link_libraries(${{name}} ${{ARGN}})
      install(TARGETS ${{name}} DESTINATION {PACKAGES})
    endfunction()"""
    return write(folder / "CMakeLists.txt", f"{header}\n{function}\n{body}\n").parent


def faulty_project(lab, prefix):
    """One module for each fault. `prefix` gets the libraries of a dependency."""
    lab.library(prefix / "lib/libzip.so", defines("zip"))
    lab.archive(prefix / "lib/libpack.a", defines("pack"))
    lab.library(prefix / "lib/libgreet.so", GREET + " { return 1; }", "-D_GLIBCXX_USE_CXX11_ABI=0", cxx=True)
    lab.library(prefix / "lib/libtls.so", TLS)
    folder = lab.home / "project"
    module_source(folder, "shared", uses("zip"))
    module_source(folder, "archived", uses("pack"))
    module_source(folder, "strings", GREET + '; int n = greet("");', "cpp")
    module_source(folder, "inner", uses("private"))
    module_source(folder, "threads", uses("tls"))
    write(folder / "private.c", defines("private"))
    write(folder / "stack.s", "")
    return cmake_project(
        folder,
        f"""enable_language(ASM)
        add_library(private SHARED private.c stack.s)
        install(TARGETS private DESTINATION "{ODD_FOLDER}")
        module(shared shared.c)
        module(archived archived.c)
        module(strings strings.cpp greet)
        module(inner inner.c private)
        module(threads threads.c tls)""",
    )
