"""The audit's verdicts on OpenMP runtimes, and on libraries that have an alias."""

import re
import shlex

from lab import audit, defines, errors, only_error, uses

CLANGS = uses("__kmpc_fork_call", "omp_get_thread_num")


def test_the_wrong_runtime_is_named_with_the_right_one(lab):
    module = lab.module("site/ext.so", CLANGS, "-lgomp")
    finding = only_error(audit(module), "underlinked")
    assert "__kmpc_fork_call" in lab.imports(module)
    assert "libomp.so.5" in finding.summary and "libgomp.so.1" in finding.summary
    assert lab.imports(lab.module("site/ext.so", CLANGS, finding.fix.split()[1])) == ""


def test_a_file_without_a_runtime_is_told_to_link_only_one(lab):
    fix = only_error(audit(lab.module("site/ext.so", CLANGS)), "underlinked").fix
    (flag,) = re.findall(r" (-l\S+)", fix)
    assert "libomp" in flag and lab.imports(lab.module("site/ext.so", CLANGS, flag)) == ""


def test_a_plugin_may_leave_the_runtime_to_its_process(lab):
    assert errors(audit(lab.library("tree/threads.so", CLANGS).parent)) == []


def test_a_library_is_named_by_its_soname_and_not_by_an_alias(lab):
    library = lab.library("dep/lib/libzip.so.1", defines("zip"))
    (library.parent / "libalias.so").symlink_to(library.name)
    finding = only_error(audit(lab.module("site/ext.so", uses("zip")), search=lab.home / "dep"), "underlinked")
    assert "libalias" not in finding.message and "libzip.so.1" in finding.summary
    module = lab.module("site/ext.so", uses("zip"), f"-L{library.parent}", shlex.split(finding.fix)[2])
    assert lab.imports(module, LD_LIBRARY_PATH=library.parent) == ""
