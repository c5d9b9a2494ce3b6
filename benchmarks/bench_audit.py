"""The audit of the torch CUDA install beside `ldd -r`, its system calls, and how it scales."""

import re

import provision
from lab import Lab, uses
from measure import TORCHHOOKS, medians
from provision import call
from torchhooks.auditing.trial.plan import top_level_names
from torchhooks.binary.loader.files import Files
from torchhooks.host.python.packages import Packages


def is_elf(path):
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def system_calls(command, scratch):
    call("strace", "-f", "-c", "-o", scratch / "calls", "sh", "-c", '"$@" >/dev/null 2>&1; true', "-", *command)
    rows = [line.split() for line in (scratch / "calls").read_text().splitlines()[2:-2]]
    opens, stats = (
        sum(int(row[3]) for row in rows if re.search(kind, row[-1])) for kind in ("^open", "stat|access|readlink")
    )
    return f"{opens} opens, {stats} stats"


def compare(venv, scratch):
    site, python = provision.site_packages(venv), venv / "bin/python"
    files = [path for path in site.rglob("*") if path.is_file() and is_elf(path)]
    ldd = ["sh", "-c", 'for file; do ldd -r "$file"; done', "-", *files]
    audit = [*TORCHHOOKS, "audit", site, "--python", python]
    theirs, ours = medians(ldd, audit)
    print(f"{venv.name}: {len(files)} ELF files")
    print(f"ldd -r      {theirs.seconds:.2f} s  {system_calls(ldd, scratch)}")
    print(
        f"torchhooks  {ours.seconds:.2f} s  {system_calls(audit, scratch)}, {ours.megabytes:.0f} MB, exit {ours.status}"
    )
    print(f"ratio       {theirs.seconds / ours.seconds:.1f}x", flush=True)
    return audit


def main(scratch):
    audit = compare(provision.cuda_torch(), scratch)
    names = top_level_names(Packages(Files()), str(provision.site_packages(provision.cuda_torch())))
    code = "".join(f"try: import {name}\nexcept Exception: pass\n" for name in names)  # some need a GPU driver
    imports = [provision.cuda_torch() / "bin/python", "-B", "-c", code]
    once, confirmed = medians(imports, [*audit, "--confirm"], runs=3)
    print(f"importing its packages once {once.seconds:.2f} s, exit {once.status}")
    print(f"--confirm {confirmed.seconds:.2f} s, exit {confirmed.status}: {confirmed.seconds / once.seconds:.1f}x")
    compare(provision.large_packages(), scratch)

    lab = Lab(scratch)
    for number in range(10):
        lab.module(f"clean/site-packages/p{number}/m.so")
        lab.module(f"broken/site-packages/p{number}/m.so", uses(f"nowhere{number}"))
    clean, broken = medians(*([*TORCHHOOKS, "audit", scratch / tree] for tree in ("clean", "broken")), runs=3)
    print(f"an undefined symbol in each of ten modules: {broken.seconds / clean.seconds:.1f}x a clean run")

    # Real copies, since links to one file are read once.
    scipy = provision.site_packages(provision.large_packages())
    for tree, copies in (("one", 1), ("ten", 10)):
        for number in range(copies):
            folder = scratch / tree / str(number) / "site-packages"
            folder.mkdir(parents=True)
            call("cp", "-r", scipy / "scipy", scipy / "scipy.libs", folder)
    one, ten = medians(*([*TORCHHOOKS, "audit", scratch / tree] for tree in ("one", "ten")), runs=3)
    print(f"scipy once {one.seconds:.2f} s, ten times {ten.seconds:.2f} s: {ten.seconds / one.seconds:.1f}x the time")
