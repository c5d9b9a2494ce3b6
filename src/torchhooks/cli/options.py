"""The options that `torchhooks` and `spack torchhooks` have in common."""

from argparse import ArgumentParser
from typing import Any

_OPTIONS: dict[str, dict[str, Any]] = {
    "--python": {"metavar": "EXE", "help": "the interpreter that will import the files"},
    "--confirm": {"action": "store_true", "help": "also really import the packages and load the libraries"},
    "--search": {"metavar": "DIR", "action": "append", "default": [], "help": "also find libraries here; repeatable"},
    "--cuda-cc": {"metavar": "LIST", "help": "the site's NVIDIA GPUs, such as 8.0,9.0"},
    "--amdgpu": {"metavar": "LIST", "help": "the site's AMD GPUs, such as gfx90a,gfx942"},
    "--driver": {"metavar": "VERSION", "help": "the nodes' NVIDIA driver, such as 550.163.01"},
    "--build-dir": {"metavar": "DIR", "help": "the tree that the files were built in"},
    "--root": {"metavar": "DIR", "help": "check against the system image in DIR"},
    "--format": {"choices": ("text", "json"), "default": "text"},
    "--report": {"metavar": "FILE", "help": "also save the JSON report here"},
    "--exit-zero": {"action": "store_true", "help": "report errors, but exit with 0"},
    "--baseline": {"metavar": "REPORT", "help": "an earlier JSON report; only what is new since then fails"},
    "--jobs": {"metavar": "N", "type": int, "help": "processes (default: one per core, up to 8), or Slurm shards"},
    "--without": {"metavar": "MODULE", "action": "append", "default": [], "help": "as if it were removed; repeatable"},
    "--slurm": {"action": "store_true", "help": "load and audit in a Slurm job array"},
    "--verify": {"action": "store_true", "help": "as --confirm, and also run each module's exercises"},
    "--partition": {
        "metavar": "NAME",
        "action": "append",
        "default": [],
        "help": "with --slurm, run there; repeatable",
    },
    "--node-setup": {"metavar": "COMMAND", "help": "with --slurm, bash that sets up the modules on a node"},
    "--skip": {
        "metavar": "GLOB",
        "action": "append",
        "default": [],
        "help": "leave out these exercises, or gpu; repeatable",
    },
    "--cache": {"metavar": "DIR", "help": "default: torchhooks in $XDG_CACHE_HOME or ~/.cache"},
    "--cuda": {"metavar": "VERSION", "help": "the toolkit (default: the installed nvcc)"},
    "--torch": {"metavar": "VERSION", "help": "the torch release (default: the installed one)"},
}


def add_options(parser: ArgumentParser, names: str) -> None:
    for name in names.split():
        parser.add_argument(name, **_OPTIONS[name])


def add_site_options(parser: ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json", "junit", "html"), default="text")
    add_options(parser, "--report --baseline --jobs --slurm --cache --confirm --cuda-cc --amdgpu --driver --root")
    add_options(parser, "--python --search --build-dir --exit-zero --without --verify --partition")
