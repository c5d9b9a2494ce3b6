"""The `spack torchhooks` command. Spack looks for these names."""

from argparse import ArgumentParser, Namespace

from torchhooks.spack.command import run, setup_parser

__all__ = ["setup_parser", "torchhooks"]

description = "audit installed packages for link and CUDA faults"
section = "admin"
level = "long"


def torchhooks(_: ArgumentParser, arguments: Namespace) -> int:
    return run(arguments)
