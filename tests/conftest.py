import os

import pytest

from lab import Lab
from small_site import build_standins


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "real":
            item.add_marker(pytest.mark.real)


@pytest.fixture(autouse=True)
def _no_site_settings(monkeypatch):
    for name in ("TORCHHOOKS_CONFIG", "TORCHHOOKS_MODE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def lab(tmp_path):
    return Lab(os.path.realpath(tmp_path))


@pytest.fixture(scope="session")
def standins(tmp_path_factory):
    return build_standins(tmp_path_factory.mktemp("standins"))
