"""Plants one fault at a time in the real PyTorch build, and compares when it shows with when it would in plain order.

It needs the tree and the cold build's times that the pytorch benchmark leaves. The sources that come first are really
compiled, from ccache where the fault does not touch them, and each counts with its time in the cold build.
FAULTS=PATTERN selects faults.
"""

import json
import os
import re
import shutil
import statistics
import sys
from typing import NamedTuple

from bench_pytorch import COLD_LOG, HOME, ROOT, SITE, SOURCE, copy_checkout, in_root

BUILD = f"{SOURCE}/build"
LOADED = f'eval "$($LMOD_CMD bash load Clang Python OpenBLAS)" && cd {BUILD} && '


class Planted(NamedTuple):
    kind: str
    file: str
    command: str  # it gets the file's path
    objects: str = ""  # a pattern for those that it affects; by default, those that include the file


def renamed(name):
    return f"sed -i 's/\\b{name}\\b/{name}_v2/g'"


def appended(line):
    return f"sed -i '$a {line}'"


INCLUDE = "/usr/include"
FAULTS = [
    Planted(
        "A flag of another processor, for a target",
        f"{SOURCE}/functorch/CMakeLists.txt",
        appended("target_compile_options(functorch PRIVATE -mvsx)"),
        "^functorch/",
    ),
    Planted(
        "A flag of another processor, for one source",
        f"{SOURCE}/torch/CMakeLists.txt",
        appended(
            "set_property(SOURCE csrc/utils/throughput_benchmark.cpp APPEND PROPERTY COMPILE_OPTIONS -march=armv8-a)"
        ),
        "utils/throughput_benchmark.cpp",
    ),
    Planted(
        "A vendored library under a new compiler",
        f"{SOURCE}/third_party/miniz-3.0.2/miniz.c",
        appended("int g(void) { return h(); }"),
    ),
    Planted(
        "Kernel headers against gloo", f"{INCLUDE}/gloo/transport/tcp/device.h", appended("int speed = SPEED_UNKNOWN;")
    ),
    Planted("ONNX of another release", f"{INCLUDE}/onnx/checker.h", renamed("check_model")),
    Planted(
        "NumPy of another release",
        "/site/system/Python/lib/python3.13/site-packages/numpy/_core/include/numpy/ndarraytypes.h",
        renamed("PyArray_STRIDES"),
    ),
    Planted("Python of another release", f"{INCLUDE}/python3.13/cpython/pyframe.h", renamed("PyFrame_GetLasti")),
    Planted("fmt of another release", f"{INCLUDE}/fmt/format.h", renamed("join")),
    Planted("An enabled library with no header", f"{INCLUDE}/tensorpipe/tensorpipe.h", "rm"),
    Planted("An empty submodule, here its one header", f"{SOURCE}/debian/pocketfft/pocketfft_hdronly.h", "rm"),
    Planted("A C++ header that this compiler cannot read", f"{INCLUDE}/c++/14/regex", appended("_Float128x wide;")),
    Planted(
        "A header that is no longer implied",
        f"{SOURCE}/torch/csrc/jit/passes/freeze_module.cpp",
        appended("std::valarray<int> values;"),
    ),
]


def outside(path):
    return ROOT.folder / path.lstrip("/")


def recorded_seconds():
    """Returns each object's seconds in the cold build, and those of all its custom commands."""
    rows = [line.split("\t") for line in COLD_LOG.read_text().splitlines()[1:]][::-1]
    seconds = {row[3]: (int(row[1]) - int(row[0])) / 1000 for row in rows}
    objects = {name: taken for name, taken in seconds.items() if name.endswith((".o", ".pch"))}
    generators = {(row[0], row[1]) for row in rows if row[3].endswith((".h", ".cpp"))}
    return objects, sum(int(end) - int(start) for start, end in generators) / 1000


def remove_objects():
    for path in outside(BUILD).glob("**/*.dir/**/*.o"):
        path.unlink()


def headers_of_objects():
    kept = SITE / "planted-headers.json"
    if not kept.exists():
        blocks = in_root("planted", f"{LOADED} ninja -t deps").split("\n\n")
        kept.write_text(json.dumps({block.partition(":")[0]: block.split()[6:] for block in blocks}))
    return {name: set(paths) for name, paths in json.loads(kept.read_text()).items()}


def plain_order():
    remove_objects()
    return re.findall(
        r"Building \w+ object (\S+)",
        in_root("planted", f"{LOADED} cp build.ninja plain.ninja && ninja -n -j1 -f plain.ninja"),
    )


def try_fault(fault):
    """Returns the objects that were started before the failure, and the report."""
    saved = SITE / "planted.saved"
    shutil.copy2(outside(fault.file), saved)
    try:
        remove_objects()
        in_root("planted", f"{fault.command} {fault.file}; rm -rf /site/planted-state")
        # A fault that the first sources miss would take the whole build, so it ends after them.
        limit = "awk '{ print } /Building .* object/ && ++n > 200 { system(\"pkill -INT -s 0 ninja\"); exit }'"
        run = "torchhooks run --report /site/planted.json -- cmake --build . -j1"
        printed = in_root(
            "planted",
            f'{LOADED} setsid -w sh -c "$RUN 2>&1 | $LIMIT"',
            RUN=run,
            LIMIT=limit,
            XDG_STATE_HOME="/site/planted-state",
        )
    finally:
        shutil.copyfile(saved, outside(fault.file))
        if not fault.file.endswith("CMakeLists.txt"):
            shutil.copystat(saved, outside(fault.file))
    started = re.findall(r"Building \w+ object (\S+)", printed)
    return started if "FAILED: " in printed else None, json.loads((SITE / "planted.json").read_text() or "{}"), printed


def main(_scratch):
    if not (COLD_LOG.exists() and outside(BUILD).is_dir()):
        sys.exit("run the pytorch benchmark first, with an empty ccache")
    copy_checkout()
    in_root("install", "pip install -q /torchhooks")
    (seconds, generating), headers = recorded_seconds(), headers_of_objects()
    order, total, rows = plain_order(), sum(seconds.values()), []
    for fault in (fault for fault in FAULTS if re.search(os.environ.get("FAULTS", ""), fault.kind)):
        first = next(
            index
            for index, name in enumerate(order)
            if (re.search(fault.objects, name) if fault.objects else fault.file in headers.get(name, ()))
        )
        plain = generating + sum(seconds.get(name, 0) for name in order[: first + 1])
        started, report, printed = try_fault(fault)
        (HOME / f"planted-{len(rows) + 1}.log").write_text(printed)
        choosing = report.get("seconds", {}).get("compile-first", 0)
        ours = plain if started is None else generating + choosing + sum(seconds.get(name, 0) for name in set(started))
        fix = "tried" if any(finding.get("tried") for finding in report.get("findings", ())) else "none"
        fix = "in vain" if fix == "none" and "  tried " in printed else fix
        rows.append((plain, ours))
        shown = "missed" if started is None else f"{ours / total:.1%}"
        print(f"{fault.kind}: {plain / total:.1%} in plain order, {shown}; fix: {fix}; choosing: {choosing:.1f} s")
    plain, ours = (statistics.median(column) for column in zip(*rows))
    early = sum(ours <= total / 20 for _, ours in rows)
    print(f"medians: {plain:.0f} s and {ours:.0f} s of {total:.0f} s, or {plain / ours:.1f} times")
    print(f"{early} of {len(rows)} show within 5% of the compile time")
