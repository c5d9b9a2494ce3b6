"""A fork of Lmod answers as the plain tool does."""

from contextlib import closing

from lab import environment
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
