"""Asks the installed HIP compiler which targets it accepts, and lists the visible AMD GPUs."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Mapping, Sequence

from ...host.children import output_of
from ...host.files import read_text
from .target import AmdTarget

_TOPOLOGY = "/sys/class/kfd/kfd/topology/nodes"


def find_compiler(environment: Mapping[str, str], home: str | None) -> str | None:
    homes = [home, *map(environment.get, ("ROCM_HOME", "ROCM_PATH", "HIP_PATH"))]
    folders = [*(f"{folder}/bin" for folder in homes if folder), environment.get("PATH", ""), "/opt/rocm/bin"]
    names = filter(None, [environment.get("HIPCXX"), "hipcc", "amdclang++"])
    return next(filter(None, (shutil.which(name, path=":".join(folders)) for name in names)), None)


def refusal(compiler: str, targets: Sequence[AmdTarget], environment: Mapping[str, str]) -> str:
    """Returns the compiler's errors about these targets. Failures for any other reason are ignored."""
    command = [compiler, *(f"--offload-arch={target}" for target in targets), "-###", "-x", "hip", "-c", os.devnull]
    said = output_of(command, {**environment, "HIP_PLATFORM": "amd"})
    return "; ".join(dict.fromkeys(re.findall(r"error: (invalid (?:target ID|offload arch)[^;(\n]*[^;(\s])", said)))


def visible_gpus() -> tuple[AmdTarget, ...]:
    """Returns the AMD GPUs that the kernel driver lists. It writes gfx90a as 90010."""
    texts = map(read_text, sorted(glob.glob(f"{_TOPOLOGY}/*/properties")))
    numbers = [int(found[1]) for text in texts if (found := re.search(r"gfx_target_version ([1-9]\d*)", text))]
    return tuple(AmdTarget(f"gfx{n // 10000}{n // 100 % 100:x}{n % 100:x}") for n in dict.fromkeys(numbers))
