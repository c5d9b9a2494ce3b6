from argparse import Namespace

from ..building.run.project import Options
from ..building.run.supervised import run_supervised
from ..errors import UsageError
from ..settings.layers import load_build_settings


def run(arguments: Namespace) -> int:
    command = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not command:
        raise UsageError("run needs a command, as in: torchhooks run -- pip install .")
    settings = load_build_settings(arguments.config).with_driver(arguments.driver)
    options = Options(arguments.python, arguments.cuda_cc, arguments.amdgpu, arguments.report)
    return run_supervised(command, settings, options)
