"""Describes the recipe that a fix will be pasted into."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class CommandPrefix(NamedTuple):
    """A parameter such as preconfigopts, whose text stands before a command that takes compiler flags."""

    name: str
    value: Any = ""  # the current value; a list in an iterative build
    is_own: bool = False  # written in the easyconfig or in the extension's options, and not a default


class Part(NamedTuple):
    """One thing that a recipe compiles: the main package, a component or an extension."""

    name: str = ""
    version: str = ""
    is_extension: bool = False
    command_prefixes: tuple[CommandPrefix, ...] = ()  # empty if it is not known how this is built


class Recipe(NamedTuple):
    part: Part = Part()  # the one that is being checked
    extensions: tuple[Part, ...] = ()
    prefix: str = ""
    dependencies: tuple[tuple[str, str], ...] = ()  # name and prefix, for those whose prefix a recipe can refer to
    build_dependencies: tuple[tuple[str, str], ...] = ()  # name, and text that the paths of all its files contain
    filtered_variables: tuple[str, ...] = ()  # environment variables that the site keeps out of its modules
    dependency_names: tuple[str, ...] = ()  # of the direct dependencies
    stated: Mapping[str, Any] = {}  # the easyconfig's own values of the parameters that a fix may extend
    globs_paths: bool = False  # EasyBuild 5 expands modextrapaths as globs; 4 needs a flag for absolute paths
