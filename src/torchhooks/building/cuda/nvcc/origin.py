"""Finds out who chose the GPUs on a command line: the project's build files, or whoever started the build."""

import re
from collections.abc import Collection, Mapping

from ....errors import UsageError
from ....gpu.cuda.capability import Capability, parse_capabilities
from ....gpu.own_lists import numbers_in
from ....gpu.sources import build_files
from ....host.files import read_text
from ....knowledge import table

_LIST_NAME = re.compile(r"ARCH|CAPABILIT|GENCODE|NVCC_\w*FLAGS|CUDA_?FLAGS|GPU|(^|_)SMS?($|_)")


def chosen_list(given: Mapping[str, str], built: Collection[int], gpu: Capability) -> str:
    """Returns the name of a variable in `given` that the build has followed and that leaves `gpu` out, if any."""
    for name, value in given.items():
        numbers = numbers_in(value)
        is_known = name in table("cuda")["list_variables"]
        is_followed = is_known or (_LIST_NAME.search(name) and numbers.intersection(built))
        if value and is_followed and gpu.number not in numbers and not _serves(value, gpu):
            return name
    return ""


def _serves(value: str, gpu: Capability) -> bool:
    try:
        return any(target.runs_on(gpu, target.ptx) for target in parse_capabilities(value))
    except UsageError:  # named architectures, or flags
        return False


def passes_itself(root: str, name: str, value: str) -> bool:
    """Whether one of the project's own Python scripts passes this -D definition to cmake."""
    definition = re.compile(rf"-D\s*{re.escape(name)}(:\w+)?=\W?{re.escape(value)}")
    return any(definition.search(read_text(path)) for path in build_files(root) if path.endswith(".py"))
