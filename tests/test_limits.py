"""What the job may use, and the GPUs that a build's tests will meet."""

import os
import re
from pathlib import Path

import pytest

from lab import write
from torchhooks.building.description import Build
from torchhooks.building.plan import prepare
from torchhooks.building.resuming.suites import passed_in
from torchhooks.host import limits
from torchhooks.settings.layers import Settings

WHOLE = "GPU 0: NVIDIA A100 (UUID: GPU-1)\nGPU 1: NVIDIA A100 (UUID: GPU-2)\n"
SLICED = "GPU 0: NVIDIA A100 (UUID: GPU-1)\n  MIG 3g.20gb     Device  0: (UUID: MIG-1)\n"


def test_the_memory_is_at_most_the_nodes():
    total = int(re.search(r"MemTotal: +(\d+)", Path("/proc/meminfo").read_text())[1]) * 1024
    assert 0 < limits.memory() <= total


def test_more_than_is_free_is_a_shortage_and_asking_leaves_no_file(tmp_path):
    assert limits.shortage_of_room(str(tmp_path), 1 << 60).endswith("are free")
    assert limits.shortage_of_room(str(tmp_path), 1 << 20) == limits.refusal_to_write(str(tmp_path)) == ""
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("listed", "variables", "has_tests", "said"),
    [
        ("", {}, True, ["NoGpuForTests"]),
        ("", {}, False, []),
        (WHOLE, {}, True, []),
        (WHOLE, {"CUDA_VISIBLE_DEVICES": "1"}, True, ["OneGpuForTests"]),
        (WHOLE, {"CUDA_VISIBLE_DEVICES": ""}, True, ["NoGpuForTests"]),
        (SLICED, {}, True, ["SlicesForTests"]),
    ],
)
def test_the_gpus_for_pytorchs_tests(tmp_path, listed, variables, has_tests, said):
    write(tmp_path / "nvidia-smi", f"#!/bin/sh\nprintf '{listed}'").chmod(0o755)  # a stand-in: tests have no GPU
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", **variables}
    build = Build("PyTorch", "2.6.0", "easybuild", environment, wants_cuda=True, has_tests=has_tests)
    assert [type(fault.cause).__name__ for fault in prepare(build, Settings()).warnings] == said


def test_in_a_run_that_was_cut_off_a_suite_has_passed_only_if_all_of_it_has_ended():
    def execution(suite, marker):
        return [f"Running {suite} 1/1 ... [now]", f"Executing ['python', '-bb', '{suite}.py', {marker}] ... [now]"]

    lines = ["  Serial tests (1):", "    alone 1/1", "  Parallel tests (3):", *(f"    {name} 1/1" for name in "abc")]
    lines += execution("alone", "'-v'")
    for suite in "abc":
        lines += [*execution(suite, "'-m', 'serial'"), f"{suite} 1/1 was successful, full logs are elsewhere"]
    for suite in "ab":
        lines += execution(suite, "'-m', 'not serial'")
    assert passed_in([*lines, "b 1/1 was successful"], has_run_all=False) == {"alone", "b"}
