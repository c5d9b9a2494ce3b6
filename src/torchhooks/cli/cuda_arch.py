from __future__ import annotations

import os
import sys
from argparse import Namespace
from dataclasses import replace

from ..binary.loader.files import Files
from ..building.cuda.arch_list import plan_list
from ..building.cuda.plan import version_mismatch
from ..errors import UsageError
from ..findings.formats.text import render_finding, wants_colour
from ..findings.judging import judge
from ..findings.report import errors_in
from ..findings.severity import Grade
from ..findings.waivers import Policy
from ..gpu.cuda.capability import parse_capabilities
from ..gpu.cuda.toolkits import find_toolkit, installed_torch_accepts, toolkit_accepts, torch_accepts, visible_gpus
from ..gpu.vendors import spell
from ..host.python.interpreter import ask_interpreter, find_python
from ..host.python.torch import Torch, find_torch
from ..settings.layers import load_settings


def run(arguments: Namespace) -> int:
    settings = load_settings(arguments.config)
    gpus = parse_capabilities(arguments.cc or settings.cuda_cc) or visible_gpus()
    toolkit = None if arguments.cuda else find_toolkit(os.environ)
    if not (toolkit or arguments.cuda):
        raise UsageError("no nvcc is found on PATH or in CUDA_HOME; pass --cuda VERSION")
    torch = None if arguments.torch else _installed_torch(arguments.python)
    targets, faults = plan_list(
        gpus,
        toolkit.accepted if toolkit else toolkit_accepts(arguments.cuda),
        installed_torch_accepts(torch) if torch else torch_accepts(arguments.torch),
    )
    mismatch = version_mismatch(torch, toolkit.version if toolkit else arguments.cuda)
    faults += [replace(fault, grade=Grade.GUESSED) for fault in mismatch] if arguments.cuda else mismatch
    findings = judge(faults, Policy(can_waive=False), "shell").findings
    for finding in findings:
        print(render_finding(finding, wants_colour(sys.stderr)), file=sys.stderr)
    if errors_in(findings):
        return 1
    print(spell(targets, ";"))
    return 0


def _installed_torch(python: str | None) -> Torch:
    if python:
        torch = Torch.find(ask_interpreter(python, os.environ).path, Files())
    else:
        torch = find_torch(find_python(os.environ), os.environ) or Torch.find(sys.path, Files())
    if torch is None:
        raise UsageError("no torch is installed for this Python; pass --torch VERSION or --python EXE")
    return torch
