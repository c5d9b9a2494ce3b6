"""`torchhooks site` on 300 and 3,000 Lmod modules of real libraries, beside a shell loop of `module load` and `ldd -r`.

Each of this system's library packages becomes a module, with copies of its files, that loads those whose libraries it
needs. Ten generations of them make 3,000.
"""

import graphlib
import json
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from lab import Lab, defines, environment, uses, write
from measure import TORCHHOOKS, once
from module_site import lmod
from torchhooks.binary.loader.files import Files
from torchhooks.host.processes import descendants

SYSTEM = Path("/usr/lib/x86_64-linux-gnu")
LOOP = """for file in "$MODULEPATH"/*/*.lua; do name=${file#"$MODULEPATH"/}; name=${name%.lua}
(eval "$("$LMOD_CMD" bash load "$name")"; ldd -r "$0/$name"/lib/*); done"""


def packages(count):
    """Names, with their libraries by soname and the packages that those need. glibc stays the system's."""
    files, libraries = Files(), {}
    for listing in sorted(Path("/var/lib/dpkg/info").glob("lib*:amd64.list")):
        paths = [Path(line) for line in listing.read_text().splitlines() if Path(line).parent == SYSTEM]
        own = {
            file.soname: path
            for path in paths
            if not path.is_symlink() and (file := files.elf(str(path))) and file.soname
        }
        if own and sum(path.stat().st_size for path in own.values()) < 8e6 and not listing.name.startswith("libc6"):
            libraries[listing.name.partition(":")[0]] = own
    owner = {soname: name for name, own in libraries.items() for soname in own}
    needs = {
        name: {owner.get(each, name) for path in own.values() for each in files.elf(str(path)).needed} - {name}
        for name, own in libraries.items()
    }
    names = list(graphlib.TopologicalSorter(needs).static_order())[:count]
    return {name: (libraries[name], sorted(needs[name])) for name in names}


def add_generation(home, version, chosen):
    for name, (libraries, needs) in chosen.items():
        folder = home / "apps" / name / version / "lib"
        folder.mkdir(parents=True)
        for soname, path in libraries.items():
            shutil.copy(path, folder / soname)
        lines = [*(f'depends_on("{each}/{version}")' for each in needs), f'prepend_path("LD_LIBRARY_PATH", "{folder}")']
        write(home / "modules" / name / f"{version}.lua", "\n".join(lines))


def megabytes_in_use():
    total = 0
    for process in descendants():
        with suppress(OSError, IndexError):
            total += int(Path(f"/proc/{process}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return total / 1024


def survey(home, cache, variables):
    command = [*TORCHHOOKS, "site", "--cache", home / cache, "--report", home / "report.json"]
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(command, env=environment(**variables), stdout=subprocess.DEVNULL)
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
        peak = max(peak, megabytes_in_use())
    return time.perf_counter() - start, peak


def broken_against_healthy(lab, count=500):
    """Each module has a library that links that of `base`, and most also those of the first ten modules."""
    base, paths = lab.library("apps/base/lib/libbase.so", defines("f")), []
    for number in range(count):
        if number <= 10:
            template = lab.library("libm000.so", uses("f"), base, *paths).read_bytes()
        paths.append(write(lab.home / f"apps/m{number}/lib/libm{number:03}.so", ""))
        paths[-1].write_bytes(template.replace(b"libm000", b"libm%03d" % number))
        lines = [f'depends_on("{name}/1")' for name in ("base", *(f"m{lower}" for lower in range(min(number, 10))))]
        lines.append(f'prepend_path("LD_LIBRARY_PATH", "{paths[-1].parent}")')
        write(lab.home / f"modules/m{number}/1.lua", "\n".join(lines))
    module = write(lab.home / "modules/base/1.lua", f'prepend_path("LD_LIBRARY_PATH", "{base.parent}")')
    damages = {
        "healthy": lambda: None,
        "a symbol is gone": lambda: lab.library(base),
        "a library is gone": base.unlink,
        "a dependency does not load": lambda: write(module, "not Lua"),
        "a dependency is gone": module.unlink,
    }
    command, seconds = [*TORCHHOOKS, "site", "--cache", lab.home / "cache"], {}
    for kind, damage in damages.items():
        damage()
        seconds[kind] = once(command, **lmod(), MODULEPATH=lab.home / "modules").seconds
        print(f"{count} modules, {kind}: {seconds[kind]:.1f} s, {seconds[kind] / seconds['healthy']:.1f}x", flush=True)


def main(home):
    broken_against_healthy(Lab(home / "broken"))
    chosen, variables = packages(300), {**lmod(), "MODULEPATH": home / "modules"}
    add_generation(home, "0", chosen)
    loop = once(["bash", "-c", LOOP, home / "apps"], **variables).seconds
    (first, _), (again, _) = survey(home, "small", variables), survey(home, "small", variables)
    report = json.loads((home / "report.json").read_text())
    broken = [each["name"] for each in report["modules"] if each["status"] != "ok"]
    print(f"{len(report['modules'])} modules, {report['checked']} files, not ok: {broken}")
    print(f"loop {loop:.1f} s; first run {first:.1f} s, {loop / first:.1f}x; rerun {again:.2f} s, {loop / again:.0f}x")
    # torchhooks does not fork an Lmod whose LUA_INIT is in use.
    unforked, _ = survey(home, "small", {**variables, "LUA_INIT": ""})
    print(f"rerun without the forked Lmod {unforked:.1f} s", flush=True)
    for version in range(1, 10):
        add_generation(home, str(version), chosen)
    (large, peak), (again, _) = survey(home, "large", variables), survey(home, "large", variables)
    print(
        f"{10 * len(chosen)} modules: {large:.1f} s, {large / first:.1f}x the time, {peak:.0f} MB; rerun {again:.1f} s"
    )
