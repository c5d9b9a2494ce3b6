"""The command line. It imports no subcommand, so that each starts quickly."""

import argparse
from functools import partial

from .. import __version__
from ..shipped import PLACES
from .options import add_options, add_site_options

# Given a fixed width, argparse does not import shutil to ask for the terminal's.
_FORMATTER = partial(argparse.RawDescriptionHelpFormatter, width=100)
_CONFIG_HELP = "the settings file (default: $TORCHHOOKS_CONFIG)"
_VERBOSE_HELP = "show what is searched and the reason for each decision, on standard error"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torchhooks",
        description="Prevents and diagnoses link and GPU faults in builds of PyTorch and its extensions.",
        epilog='examples:\n  torchhooks audit ./venv\n  eb --hooks="$(torchhooks path hooks)" torchtext.eb\n\n'
        "exit status: 0 no error, 1 an error or something unchecked, 2 bad usage or settings",
        formatter_class=_FORMATTER,
    )
    parser.add_argument("--version", action="version", version=f"torchhooks {__version__}")
    parser.add_argument("--config", metavar="FILE", help=_CONFIG_HELP)
    parser.add_argument("--verbose", action="store_true", help=_VERBOSE_HELP)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, options: str, *examples: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            epilog="examples:\n" + "\n".join(f"  {example}" for example in examples),
            formatter_class=_FORMATTER,
        )
        add_options(sub, options)
        sub.add_argument("--config", metavar="FILE", default=argparse.SUPPRESS, help=_CONFIG_HELP)
        sub.add_argument("--verbose", action="store_true", default=argparse.SUPPRESS, help=_VERBOSE_HELP)
        return sub

    command(
        "audit",
        "check files or trees under the current environment; without --confirm, nothing in them is run",
        "--python --confirm --search --cuda-cc --amdgpu --driver --build-dir --root --format --report --exit-zero",
        "torchhooks audit ./venv --python ./venv/bin/python --cuda-cc 8.0,9.0",
        "torchhooks audit /apps/software/torch*/*",
    ).add_argument("paths", nargs="+", metavar="PATH")
    site = command(
        "site",
        "audit every installed module: which are broken, by what, and what to rebuild",
        "",
        "torchhooks site --cuda-cc 8.0,9.0 --format html > site.html",
        "torchhooks site 'PyTorch*' --baseline last-night.json",
    )
    site.add_argument("globs", nargs="*", metavar="MODULE_GLOB", help="default: all modules on MODULEPATH")
    add_site_options(site)
    add_options(site, "--node-setup")
    command(
        "tree",
        "show what a file loads, in order, and why the loader picks each copy",
        "--python --root --format",
        "torchhooks tree ./venv/lib/python3.11/site-packages/torch/lib/libtorch_cuda.so",
    ).add_argument("file", metavar="FILE")
    command(
        "run",
        "run a build command with the cures and the early checks",
        "--cuda-cc --amdgpu --driver --python --report",
        "torchhooks run --cuda-cc 8.0,9.0 -- pip install --no-build-isolation .",
        "torchhooks run -- cmake -S . -B build",
    ).add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND...")
    command(
        "preflight",
        "find out before building which of eb's packages would be changed or stopped",
        "--format",
        "torchhooks preflight -- --robot --cuda-compute-capabilities=8.0,9.0 vLLM-0.4.0-foss-2023a-CUDA-12.1.1.eb",
    ).add_argument("words", nargs=argparse.REMAINDER, metavar="-- EB_ARGUMENTS...")
    export = command(
        "export",
        "write an easyconfig and patches that give the same build without torchhooks",
        "",
        "torchhooks export /apps/software/torchtext/0.14.1-foss-2022a --to upstream",
    )
    export.add_argument("prefix", metavar="PREFIX", help="an installation that EasyBuild made with torchhooks")
    export.add_argument("--to", metavar="DIR", required=True, help="a new or empty directory")
    command(
        "cuda-arch",
        "print an extension's TORCH_CUDA_ARCH_LIST",
        "--cuda --torch --python",
        "torchhooks cuda-arch --cc 8.0,9.0 --cuda 12.4 --torch 2.6",
    ).add_argument("--cc", "--cuda-cc", metavar="LIST", help="the site's GPUs (default: cuda_cc, then those visible)")
    explain = command(
        "explain",
        "find the cause of a failed build or import in its log",
        "--format",
        "torchhooks explain easybuild-torchtext.log.bz2",
        "python -c 'import torchtext' 2>&1 | torchhooks explain -",
        "torchhooks explain easybuild-PyTorch-2.7.1.log --baseline easybuild-PyTorch-2.6.0.log",
    )
    explain.add_argument("log", metavar="LOG", help="a log, - for standard input, or a directory of JUnit files")
    explain.add_argument("--baseline", metavar="OLD_LOG", help="show which failed tests are new, gone and the same")
    command(
        "doctor",
        "try imports in this shell, and say why one fails",
        "--python --format",
        "torchhooks doctor torchtext",
        "torchhooks doctor",
    ).add_argument("imports", nargs="*", metavar="IMPORT", help="default: torch and the installed extensions")
    command(
        "verify",
        "really use torch and its extensions on this node, and say why a use fails",
        "--python --skip --cuda-cc --amdgpu --format --report",
        "torchhooks verify",
        "torchhooks verify torchvision --skip 'compile*'",
        "srun --nodes 2 --gpus-per-node 1 torchhooks verify",
    ).add_argument("packages", nargs="*", metavar="PACKAGE", help="default: all installed packages that have exercises")
    command(
        "status",
        "say whether the eb and spack on PATH really get the hooks, in which mode and with which settings",
        "--format",
        "torchhooks status",
    )
    command(
        "path",
        "print the path of a file or directory that comes with torchhooks",
        "",
        'eb --hooks="$(torchhooks path hooks)" torchtext.eb',
        'spack repo add "$(torchhooks path spack-repo)"',
    ).add_argument("what", choices=list(PLACES))
    return parser
