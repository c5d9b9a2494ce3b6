"""torchhooks cuda-arch"""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from ..cuda.archlist import plan_list
from ..cuda.capability import parse_capabilities, spell
from ..cuda.plan import version_mismatch
from ..cuda.support import find_toolkit, installed_torch_support, toolkit_support, torch_support, visible_gpus
from ..errors import UsageError
from ..findings import WARNING, errors_in
from ..loader.python import Torch, ask_interpreter
from ..render import render_finding, wants_colour
from ..settings import load_settings
from ..supervisor import find_python, find_torch


def run(arguments: Namespace) -> int:
    settings = load_settings(arguments.config)
    gpus = parse_capabilities(arguments.cc or "") or settings.cuda_cc or visible_gpus()
    toolkit = None if arguments.cuda else find_toolkit(os.environ)
    if not (toolkit or arguments.cuda):
        raise UsageError("no nvcc is found on PATH or in CUDA_HOME; pass --cuda VERSION")
    torch = None if arguments.torch else _installed_torch(arguments.python)
    targets, findings = plan_list(
        gpus,
        toolkit.support if toolkit else toolkit_support(arguments.cuda),
        installed_torch_support(torch) if torch else torch_support(arguments.torch),
        "shell",
    )
    mismatch = version_mismatch(torch, toolkit.version if toolkit else arguments.cuda, "shell")
    findings += [each.changed(WARNING) for each in mismatch] if arguments.cuda else mismatch
    for finding in findings:
        print(render_finding(finding, wants_colour(sys.stderr)).replace("--cuda-cc", "--cc"), file=sys.stderr)
    if errors_in(findings):
        return 1
    print(spell(targets, ";"))
    return 0


def _installed_torch(python: str | None) -> Torch:
    if python:
        torch = Torch.find(ask_interpreter(python, os.environ).path)
    else:
        torch = find_torch(find_python(os.environ), os.environ) or Torch.find(sys.path)
    if torch is None:
        raise UsageError("no torch is installed for this Python; pass --torch VERSION or --python EXE")
    return torch
