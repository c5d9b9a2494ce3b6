"""A pytest plugin that fails one of PyTorch's tests for as long as /site/fail-one-suite exists, as a bad node would."""

import os


def pytest_runtest_call(item):
    assert not (item.name == "test_iinfo" and os.path.exists("/site/fail-one-suite")), "this node is not fit for it"
