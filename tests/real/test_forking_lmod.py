"""A fork of Lmod answers as the plain tool does."""

from contextlib import closing

from lab import environment, write
from module_site import ModuleSite
from torchhooks.host.module_tools.loading import ForkingLmod, Loader
from torchhooks.host.module_tools.tool import ModuleTool


def test_forks_load_and_refuse_as_the_plain_tool_does(lab):
    site = ModuleSite(lab)
    site.module("base/1", text='setenv("BASE", "one")')
    site.module("top/1", "base/1")
    site.module("broken/1", text="not Lua")
    site.module("refusing/1", text='LmodError("no")')
    variables = environment(**site.variables)
    tool = ModuleTool.find(variables)
    chains = [("base/1",), ("broken/1",), ("top/1",), ("refusing/1",)]
    with closing(ForkingLmod(tool, variables)) as forks:
        assert forks.load(("top/1",), 60).changes["LOADEDMODULES"] == "base/1:top/1"
    with closing(Loader(tool, variables, 1, 60)) as loader:
        answers = [answer for _, answer in loader.load_all(chains)]
    assert [each.is_refusal for each in answers] == [False, True, False, True]
    assert answers == [tool.ask(["load", *chain], variables, 60) for chain in chains]


def test_broken_modules_of_one_kind_start_plain_lmod_once(lab):
    site, calls = ModuleSite(lab), lab.home / "calls"
    for number in range(4):
        site.module(f"m{number}/1", f"gone{number}/1")
    counting = f'#!/bin/sh\n[ "$LUA_INIT" ] || echo >> {calls}\nexec {site.variables["LMOD_CMD"]} "$@"'
    write(lab.home / "lmod", counting).chmod(0o755)
    report = site.report("--jobs=1", LMOD_CMD=lab.home / "lmod")
    assert len(calls.read_text()) == 1
    assert [
        f"needs the absent gone{number}/1" in found["message"] for number, found in enumerate(report["findings"])
    ] == [True] * 4
