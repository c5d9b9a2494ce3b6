"""Binary packages from PyPI, healthy and damaged. The real import is the oracle.

Each gets a virtual environment, which is audited whole. It is then copied into a directory of its own that comes first
on PYTHONPATH, and one file that its import loads is damaged. So is one file that only a later use would load or run.

    SEED=1 COUNT=150      which packages of packages.txt are drawn
    AFTER="1:150"         leaves out those that an earlier draw took, and the torch extensions
    POOL=plugins          draws from packages-plugins.txt instead: packages with plugins, ctypes and programs,
                          which get only the damage to a later use
    PACKAGES="a b"        tries just these
"""

import json
import os
import random
import re
import shutil
import sys
import sysconfig
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions
from pathlib import Path

import provision
from lab import Lab, run
from measure import TORCHHOOKS
from provision import call
from python_site import constructor
from torchhooks.binary.loader.files import Files
from torchhooks.host.python.distributions import normal_name
from torchhooks.host.python.modules import tag_version

LOADED = "import {}; print(*(line.split()[-1] for line in open('/proc/self/maps') if '.so' in line))"
NEEDS = {"mpi4py": ["mpich"]}
# These are installed without their dependencies, over the CUDA torch.
TORCH_EXTENSIONS = [
    *("torchvision", "torchaudio", "torchcodec", "torchtext", "torchao", "xformers", "bitsandbytes", "fbgemm-gpu"),
    *("tensordict", "torchrl", "torchdata", "triton", "vesin-torch", "sphericart-torch", "metatensor-torch"),
]


def cut_short(path, _):
    os.truncate(path, path.stat().st_size // 3)


def deleted(path, _):
    path.unlink()


def lacking_a_library(path, _):
    call("patchelf", "--add-needed", "libnowhere.so.7", path)


def lacking_a_symbol(path, _):
    name = max((each.name for each in Files().elf(str(path)).references), key=len)
    path.write_bytes(path.read_bytes().replace(name + b"\0", name[:-2] + b"Zq\0"))


def for_another_python(path, _):
    path.rename(path.with_name(path.name.partition(".")[0] + ".cpython-36m-x86_64-linux-gnu.so"))


def crashing(path, scratch):
    call("patchelf", "--add-needed", scratch / "libcrash.so", path)


DAMAGES = [cut_short, deleted, lacking_a_library, lacking_a_symbol, for_another_python, crashing]


def emptied(path, _):
    os.truncate(path, 0)


def zeroed(path, _):
    path.write_bytes(bytes(path.stat().st_size))


def cut_off(path, _):
    call("patchelf", "--set-rpath", "/old/prefix", path)


FIRST_USE_DAMAGES = [deleted, emptied, zeroed, cut_short, cut_off, lacking_a_library, lacking_a_symbol]


def copy_of(distribution, site):
    shutil.rmtree(site, ignore_errors=True)
    for file in (each for each in distribution.files if ".." not in each.parts and each.locate().is_file()):
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copy if ".so" in file.name or os.access(file.locate(), os.X_OK) else os.link)(
            file.locate(), site / file
        )


def verdict(tree, python, *options, **variables):
    result = run(*TORCHHOOKS, "audit", tree, "--python", python, "--format", "json", *options, **variables)
    findings = json.loads(result.stdout)["findings"]
    assert all(each["code"] != "internal-error" for each in findings), result.stdout
    return {kind: [each["message"] for each in findings if each["severity"] == kind] for kind in ("error", "warning")}


def install(name, venv):
    uv = [provision.wheel("uv") / "bin/uv", "--cache-dir", provision.CACHE / "uv"]
    call(*uv, "venv", "--python", sys.executable, venv)
    if name in TORCH_EXTENSIONS:
        (provision.site_packages(venv) / "torch.pth").write_text(str(provision.site_packages(provision.cuda_torch())))
    options = ["--only-binary=:all:", "--index-url", provision.index_url(), *["--no-deps"] * (name in TORCH_EXTENSIONS)]
    if run(*uv, "pip", "install", "--python", venv / "bin/python", *options, name, *NEEDS.get(name, ())).returncode:
        return None
    return next(
        each
        for each in distributions(path=[str(provision.site_packages(venv))])
        if normal_name(each.name) == normal_name(name)
    )


def import_names(distribution):
    """Its top-level package and then, in case that loads no binary, the public modules that name one."""
    files = [each for each in distribution.files if all(map(str.isidentifier, each.parent.parts))]
    binaries = [each for each in files if ".so" in each.name]
    starts = [each.parent.parts for each in files if re.fullmatch(r"__init__\.(py|.*so)", each.name)]
    starts = [each for each in starts if each]
    with_binaries = [
        each for each in starts if each[0] == distribution.name or any(file.parts[0] == each[0] for file in binaries)
    ]
    own = distribution.name.lower()[:4]
    tops = sorted(with_binaries or starts, key=lambda each: (len(each), not each[0].lower().startswith(own)))[:1] or [
        (each.name.partition(".")[0],) for each in binaries[:1]
    ]
    stems = "|".join(re.escape(each.name.partition(".")[0]) for each in binaries)
    sources = sorted((each for each in files if each.suffix == ".py"), key=lambda each: len(each.parts))
    public = [each for each in sources if not re.search(r"/_(?!_init__)|test", str(each))]
    users = [
        each for each in public if re.search(rf"^(from|import) .*\b({stems})\b".encode(), each.read_binary(), re.M)
    ]
    names = [*tops, *(each.with_suffix("").parts for each in users[:3])]
    return list(dict.fromkeys(".".join(each).removesuffix(".__init__") for each in names))


def loaded_by(name, python, site):
    """Returns the files below `site` that the import loads, or None if it fails."""
    result = run(python, "-B", "-c", LOADED.format(name), PYTHONPATH=site)
    paths = {Path(each) for each in result.stdout.split() if each.startswith(f"{site}/")}
    return None if result.returncode else sorted(each for each in paths if Files().elf(str(each)).references)


def is_usable(path, package, python, site):
    """Whether the real loader takes the file: in the package's process, or as a program."""
    file = Files().elf(str(path))
    if file is None or tag_version(str(path)) not in ("", sysconfig.get_python_version()):
        return False  # no import finds a module for another Python
    if file.is_program:
        return not file.interpreter or not re.search("not found|undefined symbol", str(run("ldd", "-r", path)))
    code = f"import ctypes, os, sys, {package}; ctypes.CDLL(sys.argv[1], os.RTLD_NOW); os._exit(0)"
    return run(python, "-B", "-c", code, path, PYTHONPATH=site).returncode == 0


def judge_first_use(package, loaded, number, python, site, note):
    """Damages a binary that the import leaves alone. The audit must then say more than it did of the healthy copy."""
    later = sorted(path for path in site.rglob("*") if path not in loaded and path.is_file() and Files().elf(str(path)))
    random.Random(package).shuffle(later)
    victim = next((path for path in later[:3] if is_usable(path, package, python, site)), None)
    if victim is None:
        return
    healthy = verdict(site, python, "--confirm", PYTHONPATH=site)
    kept = shutil.copy(victim, site.parent / "kept")
    for damage in FIRST_USE_DAMAGES[number % 3 :: 3]:
        if damage in FIRST_USE_DAMAGES[4:] and not Files().elf(str(victim)).needed:
            continue  # a static program
        damage(victim, site.parent)
        if not is_usable(victim, package, python, site):
            found = verdict(site, python, "--confirm", PYTHONPATH=site)
            kind = next((kind for kind in ("error", "warning") if set(found[kind]) - set(healthy[kind])), "PASSED")
            note(f"first use: {damage.__name__}, {kind}", victim.relative_to(site) if kind == "PASSED" else "")
        shutil.copy(kept, victim)


def judge(name, number, scratch):
    venv, site, counts = scratch / name / "venv", scratch / name / "site-packages", Counter()
    python, distribution = venv / "bin/python", install(name, scratch / name / "venv")

    def note(what, details=""):
        counts[what] += 1
        if details:
            print(f"{name}: {what}: {str(details)[:400]}", flush=True)

    names = import_names(distribution) if distribution else []
    if not names:
        note("not installed", "no wheel with Python modules")
        return counts
    copy_of(distribution, site)
    imported = run(python, "-B", "-c", f"import {names[0]}")
    if imported.returncode:
        note("does not import as installed", imported.stderr.strip().splitlines()[-1:])
        lacks_more = re.search(
            "ModuleNotFoundError|libnvidia-ml|libcuda.so", imported.stderr
        )  # a package, or the driver
        if not lacks_more and not verdict(venv, python, "--confirm")["error"]:
            note("confirm: miss, as installed", "no error")
        return counts
    statement, own = next(((each, found) for each in names if (found := loaded_by(each, python, site))), ("", []))
    confirmed = verdict(site, python, "--confirm", PYTHONPATH=site) if own else verdict(venv, python, "--confirm")
    note("healthy")
    for mode, found in (("plain", verdict(venv, python)), ("confirm", confirmed)):
        for kind in filter(found.get, found):
            note(f"{mode}: healthy with {'a false error' if kind == 'error' else 'a warning'}", found[kind])
    judge_first_use(statement or names[0], own, number, python, site, note)
    if os.environ.get("POOL"):
        return counts
    modules = [path for path in own if re.search(r"\.(cpython-.*|abi3)\.so$", path.name)]
    in_turn = DAMAGES[number % len(DAMAGES)]
    for damage in dict.fromkeys([cut_short, deleted, in_turn]):
        choices = modules if damage is for_another_python else own
        if not choices:
            continue
        victim = random.Random(name + damage.__name__).choice(choices)
        kept = shutil.copy(victim, scratch / name / "kept")
        damage(victim, scratch)
        works = run(python, "-B", "-c", f"import {statement}", PYTHONPATH=site).returncode == 0
        note(f"{damage.__name__}: {'imports' if works else 'fails'}")
        for mode, options in [("plain", []), ("confirm", ["--confirm"])][: 1 + (damage is in_turn)]:
            errors = verdict(site, python, *options, PYTHONPATH=site)["error"]
            if not (works or errors):
                note(f"{mode}: miss, {damage.__name__}", f"import {statement}, {victim.name}")
            elif works and errors and damage not in (cut_short, deleted, for_another_python):
                # Those three leave a recorded file unreadable or gone, which is an error even if the import survives.
                note(f"{mode}: false error, {damage.__name__}", errors)
        for other in victim.parent.glob("*.cpython-36m-*"):
            other.unlink()
        shutil.copy(kept, victim)
    return counts


def drawn():
    other = os.environ.get("POOL")
    lines = Path(__file__).with_name(f"packages-{other}.txt" if other else "packages.txt").read_text().splitlines()
    pool = [name for line in lines if not line.startswith("#") for name in line.split()]
    earlier = [tuple(map(int, each.split(":"))) for each in os.environ.get("AFTER", "").split()]
    for seed, count in [*earlier, (int(os.environ.get("SEED", 1)), int(os.environ.get("COUNT", 150)))]:
        names = random.Random(seed).sample(pool, count)
        pool = [name for name in pool if name not in names]
    return names + TORCH_EXTENSIONS * (not (earlier or other))


def main(scratch):
    scratch = scratch.resolve()
    Lab(scratch).library("libcrash.so", constructor("raise(SIGSEGV)"))
    names = os.environ.get("PACKAGES", "").split() or drawn()

    def judged(name):
        try:
            return judge(name, sum(name.encode()), scratch)
        finally:
            shutil.rmtree(scratch / name, ignore_errors=True)

    with ThreadPoolExecutor(int(os.environ.get("JOBS", len(os.sched_getaffinity(0))))) as pool:
        for line, number in sorted(sum(pool.map(judged, names), Counter()).items()):
            print(f"{number:4}  {line}")
