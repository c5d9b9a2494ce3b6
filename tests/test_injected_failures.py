"""One failure at a time is injected into `audit`, `site` and `doctor` on a broken tree, and none may pass it."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from lab import cli_without_privileges, distribution, environment, runpath, uses, write
from module_site import ModuleSite
from python_site import OPENS, constructor

INJECTIONS = int(os.environ.get("INJECTIONS", "3"))
_SECONDS = 2


class BrokenTree:
    """`import p` fails. Where it crashes, only the trial can tell."""

    def __init__(self, lab, venv, command):
        site = ModuleSite(lab)
        if command.endswith("--confirm"):
            library = venv.library("p/lib/libcore.so", constructor("abort()"))
        else:
            library = venv.library("p/lib/libcore.so", uses("f"), venv.gone())
        files = [
            library,
            venv.module("p/m", "", library, runpath("$ORIGIN/lib")),
            venv.package("p", OPENS + "from . import api"),
        ]
        distribution(venv.folder, "p", "1", *files, write(venv.folder / "p/api.py", "from . import m"))
        site.module("p/1", prefix=venv.prefix, text=f'setenv("EBROOTP", "{venv.prefix}")')
        assert not venv.runs()
        name, *options = command.split()
        arguments = {
            "audit": [venv.prefix, "--python", venv.python],
            "site": [],
            "doctor": ["p", "--python", venv.python],
        }
        settings = write(lab.home / "settings.toml", f"trial_seconds = {_SECONDS}")
        self.words, self.variables = [name, *arguments[name], *options, "--config", settings], site.variables
        self.paths = sorted([venv.folder, *venv.folder.rglob("*"), *site.modules.rglob("*")])

    def start(self, cache, **options):
        command = list(map(str, [sys.executable, "-B", "-m", "torchhooks", *self.words]))
        variables = environment(**{**self.variables, "XDG_CACHE_HOME": cache})
        return subprocess.Popen(
            command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )


def descendants_of(process):
    found = [process]
    for each in found:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{each}/task"):
                with open(f"/proc/{each}/task/{thread}/children") as children:
                    found += map(int, children.read().split())
    return found[1:]


def signalled(tree, cache, number, which):
    """Sends the signal to the command's nth child or grandchild, and returns the result with the number seen."""
    process, seen = tree.start(cache), []
    while process.poll() is None and len(seen) <= which:
        seen += [each for each in descendants_of(process.pid) if each not in seen]
        time.sleep(0.001)
    victims = seen[which : which + 1]
    for victim in victims:
        with suppress(ProcessLookupError):
            os.kill(victim, number)
    with suppress(subprocess.TimeoutExpired):
        process.wait(3 * _SECONDS)
    for victim in set(victims) & set(descendants_of(process.pid)):  # a worker of `site` has no time limit
        os.kill(victim, signal.SIGKILL)
    return process.communicate()[0], process.returncode, len(seen)


def denied_open(tree, chance, cache):
    path = chance.choice(tree.paths)
    mode = path.stat().st_mode
    path.chmod(0)
    result = cli_without_privileges(*tree.words, **{**tree.variables, "XDG_CACHE_HOME": cache})
    path.chmod(mode)
    return f"{path}: {result.stdout}{result.stderr}", result.returncode


def killed_child(tree, chance, cache, number=signal.SIGKILL):
    if not hasattr(tree, "children"):
        tree.children = signalled(tree, f"{cache}-count", number, 999)[2]
    return signalled(tree, cache, number, chance.randrange(max(tree.children, 1)))[:2]


def time_limit(tree, chance, cache):
    return killed_child(tree, chance, cache, signal.SIGSTOP)


def full_disk(tree, chance, cache):
    size = chance.choice([0, 1, 10, 100, 200, 300, 400, 600, 1000])
    process = tree.start(cache, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)))
    return f"{size} bytes: {process.communicate()[0]}", process.returncode


@pytest.mark.parametrize(
    "inject", [denied_open, killed_child, full_disk, pytest.param(time_limit, marks=pytest.mark.real)]
)
@pytest.mark.parametrize(
    "command",
    [
        "audit",
        "audit --confirm",
        *(pytest.param(words, marks=pytest.mark.real) for words in ("site", "site --confirm", "doctor")),
    ],
)
def test_no_failure_of_the_machine_makes_a_broken_tree_pass(lab, venv, command, inject):
    tree, chance = BrokenTree(lab, venv, command), random.Random(f"{command} {inject.__name__}")
    for number in range(INJECTIONS // 3 if inject is time_limit else INJECTIONS):
        output, status = inject(tree, chance, lab.home / f"cache{number}")
        assert status in (1, 2) and "Traceback" not in output and "internal-error" not in output, output
