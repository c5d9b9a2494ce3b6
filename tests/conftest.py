import json
import os
import shutil
from pathlib import Path

import pytest

from lab import Lab
from module_site import TOOLS, ModuleSite
from provision import call
from python_site import PythonSite
from reports import validated
from small_site import build_standins
from torchhooks import Report


def pytest_configure():
    """`python` is started thousands of times, and a shim such as pyenv's would double the time of each start."""
    if (found := shutil.which("python")) and "/shims/" in found:
        real = call(found, "-c", "import sys; print(sys.executable)")
        os.environ["PATH"] = f"{os.path.dirname(real)}:{os.environ['PATH']}"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "real":
            item.add_marker(pytest.mark.real)


@pytest.fixture(autouse=True)
def _no_site_settings(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))  # no test learns from another's builds
    for name in ("TORCHHOOKS_CONFIG", "TORCHHOOKS_MODE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def _reports_fit_the_schema(monkeypatch, tmp_path):
    """Those made in this process and those saved as files. lab.run sees to those that are printed."""
    made, make = [], Report.__init__

    def make_and_keep(report, *args, **kwargs):
        make(report, *args, **kwargs)
        made.append(report)

    monkeypatch.setattr(Report, "__init__", make_and_keep)
    yield
    saved = [os.path.join(top, name) for top, _, names in os.walk(tmp_path) for name in names if "report.json" in name]
    texts = {report.to_json() for report in made} | {Path(path).read_text() for path in saved}
    for text in texts - {"{}"}:
        validated(json.loads(text))


@pytest.fixture
def lab(tmp_path):
    return Lab(os.path.realpath(tmp_path))


@pytest.fixture
def venv(lab):
    return PythonSite(lab)


@pytest.fixture(params=TOOLS)
def either(lab, request):
    """A site under each module tool."""
    return ModuleSite(lab, request.param)


@pytest.fixture(scope="session")
def standins(tmp_path_factory):
    return build_standins(tmp_path_factory.mktemp("standins"))
