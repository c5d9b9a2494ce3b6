import importlib.util
import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout

from ..building.preflight.text import render_preflight
from ..errors import UsageError
from ..findings.formats.text import wants_colour
from ..settings.layers import load_build_settings


def run(arguments: Namespace) -> int:
    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        raise UsageError("preflight needs eb's arguments, as in: torchhooks preflight -- --robot my.eb")
    if importlib.util.find_spec("easybuild") is None:
        raise UsageError(f"EasyBuild is not installed for {sys.executable}; run preflight with the Python that runs eb")
    if arguments.config:
        os.environ["TORCHHOOKS_CONFIG"] = os.path.abspath(arguments.config)
    load_build_settings()  # refuses bad settings before EasyBuild starts
    with redirect_stdout(sys.stderr):  # EasyBuild and the site's hooks may print
        from ..easybuild.preflight import preflight

        result = preflight(words)
    is_json = arguments.format == "json"
    print(result.as_report().to_json() if is_json else render_preflight(result, wants_colour(sys.stdout)))
    return 0 if result.ok else 1
