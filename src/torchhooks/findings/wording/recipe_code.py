"""The code that a fix offers for a recipe: one assignment, which keeps what the recipe and other fixes have."""

import glob
import json
import os
import re
import shlex
from collections.abc import Sequence
from typing import Any

from ...host.files import is_within
from ...host.python.distributions import normal_name
from ...knowledge import table
from ..fault import Fault
from ..recipe import CommandPrefix, Part, Recipe
from ..remedy import (
    AddFlags,
    AddRunPath,
    EditBuildFiles,
    Link,
    LinkWith,
    MakeRunDependency,
    PackageName,
    PrependLibraryPath,
    Recompile,
    Remedy,
    RemoveCmakeCache,
    SetAmdGpus,
    SetBuildVariable,
    SetGpus,
    SetVariable,
)
from .templates import fill

_OF_A_DEPENDENCY = ("dependency", "dependency-library", "import-torch")  # values of Fault.consequence
_TOP = "<the top of the source>"
_STARTS_A_TEMPLATE = re.compile(r"%(?=%*\(\w+\)s)")
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r'["$`\\]')

# What the fixes of one report put into each parameter of an easyconfig, so that no assignment undoes another.
Additions = dict[tuple[str, ...], dict[str, str]]


def part_of(fault: Fault, recipe: Recipe) -> Part:
    """Returns the package or extension that compiles the faulty file, or a blank one if this recipe does not."""
    if fault.consequence in _OF_A_DEPENDENCY or (fault.user and not _is_own(fault.file, recipe)):
        return Part()
    if recipe.part.is_extension:
        return recipe.part
    named = (part for part in recipe.extensions if normal_name(part.name) == normal_name(fault.package))
    is_also_the_main_package = recipe.part.command_prefixes and fault.package == recipe.part.name
    return recipe.part if is_also_the_main_package else next(named, recipe.part)


def is_filtered(remedy: Remedy, recipe: Recipe) -> bool:
    """Whether the remedy needs a variable that the site keeps out of its modules."""
    if isinstance(remedy, SetVariable):
        return remedy.name in recipe.filtered_variables
    needs_library_path = isinstance(remedy, (PrependLibraryPath, MakeRunDependency))
    return needs_library_path and "LD_LIBRARY_PATH" in recipe.filtered_variables


def is_a_dependency(package: PackageName, recipe: Recipe, tool: str) -> bool:
    names = (package.name, package._asdict().get(tool, ""))
    return not set(map(normal_name, names)).isdisjoint(map(normal_name, recipe.dependency_names))


def pasted_fields(
    remedy: Remedy, faults: Sequence[Fault], recipe: Recipe, tool: str, additions: Additions
) -> dict[str, Any]:
    """Returns the template fields that hold code to paste, and notes that code in `additions`.

    All the faults must belong to one package or extension.
    """
    part = part_of(faults[0], recipe)
    easyconfig = _Easyconfig(recipe, part, additions)
    writer = _SpackRecipe(recipe, part) if tool == "spack" else easyconfig
    if isinstance(remedy, Link):
        return _fields_of_a_link(remedy, writer, _package_to_add(remedy, faults, recipe, tool))
    if isinstance(remedy, LinkWith):
        in_spec = _in_the_spec(part, ["ldflags"], [remedy.flag])
        return {"how": writer.add_flags(["LDFLAGS"], [remedy.flag]), "without_recipe": in_spec}
    if isinstance(remedy, AddFlags):
        return {"how": writer.add_flags(remedy.variables, remedy.flags)}
    if isinstance(remedy, EditBuildFiles):
        return {"how": writer.edit_files(remedy)}
    if isinstance(remedy, RemoveCmakeCache):
        return {"how": writer.remove_file(remedy.in_source)}
    if isinstance(remedy, AddRunPath):
        return {"how": writer.add_flags(["LDFLAGS"], _run_path_flags(faults))}
    if isinstance(remedy, Recompile):
        return _fields_of_recompiling(remedy, writer, easyconfig)
    if isinstance(remedy, SetGpus):
        return {"in_settings": _in_the_settings(part, "cuda_cc", ",".join(remedy.capabilities))}
    if isinstance(remedy, SetAmdGpus):
        return {"code": easyconfig.entry("local_torchhooks", "amdgpu", _literal(list(remedy.targets)))}
    if isinstance(remedy, SetBuildVariable):
        return {"how": easyconfig.put_before_commands(f"{remedy.name}={shlex.quote(remedy.value)}")}
    if isinstance(remedy, MakeRunDependency):
        named = (name for name, mark in recipe.build_dependencies if mark in f"{remedy.folder}/")
        how = easyconfig.edit_run_paths(remedy.folder, faults) if is_filtered(remedy, recipe) else ""
        return {"package": next(named, remedy.package), "how": how}
    if isinstance(remedy, PrependLibraryPath) and is_filtered(remedy, recipe):
        return {"how": easyconfig.edit_run_paths(remedy.folder, faults)}
    if isinstance(remedy, PrependLibraryPath):
        return {"how": writer.prepend_library_path(remedy.folder)}
    return {"code": writer.extend_variable(remedy.name, remedy.value)} if isinstance(remedy, SetVariable) else {}


def _fields_of_a_link(remedy: Link, writer: "_Easyconfig | _SpackRecipe", absent: object) -> dict[str, Any]:
    # Flags from the environment come before the objects, where a linker would drop the libraries as unneeded.
    flags = ["-Wl,--no-as-needed", *(f"-l{name}" for name in remedy.libraries)]
    if remedy.archives:
        flags = ["-Wl,--no-as-needed,--whole-archive", *flags[1:], "-Wl,--no-whole-archive"]
    how = writer.add_flags(["LDFLAGS"], flags) if remedy.libraries else ""
    # Spack puts ldlibs after the objects. A spec cannot add a dependency.
    in_spec = "" if absent else _in_the_spec(writer.part, ["ldlibs"], [f"-l{name}" for name in remedy.libraries])
    return {"how": how, "absent": absent, "without_recipe": in_spec}


def _fields_of_recompiling(
    remedy: Recompile, writer: "_Easyconfig | _SpackRecipe", easyconfig: "_Easyconfig"
) -> dict[str, Any]:
    """setuptools before 72 gives CFLAGS to C++ too, and ignores CXXFLAGS."""
    part = writer.part
    standard = remedy.flag.partition("-std=c++")[2]
    setting = easyconfig.entry("local_torchhooks", "cxx_standard", standard) if standard else ""
    return {
        "how": writer.add_flags(["CFLAGS", "CXXFLAGS"], [remedy.flag]),
        "standard": standard,
        "code": setting,
        "in_settings": _in_the_settings(part, "cxx_standard", int(standard)) if standard else "",
        "without_recipe": _in_the_spec(part, ["cflags", "cxxflags"], [remedy.flag]),
    }


def _in_the_settings(part: Part, key: str, value: object) -> str:
    """Returns the words for one package's setting in the site's file, which leaves its recipe as it is."""
    name = json.dumps(glob.escape(part.name), ensure_ascii=False)
    return _words("in_settings", name=name, setting=key, value=json.dumps(value)) if part.name else ""


def _in_the_spec(part: Part, kinds: Sequence[str], flags: Sequence[str]) -> str:
    """Returns the words for Spack's compiler flags. A `require` is not offered, as it would replace those for `all`."""
    words = " ".join(f"{kind}={shlex.quote(' '.join(flags))}" for kind in kinds)
    return _words("without_recipe", flags=words, package=part.name) if part.name else ""


def sed_command(paths: Sequence[str], old: str, new: str, quoted_top: str) -> str:
    """Returns a command that replaces the flag wherever it is a whole word."""
    old, new = (re.sub(r"[][\\/.*^$&]", r"\\\g<0>", flag) for flag in (old, new))
    script = rf"s/{old}\([^[:alnum:]_=+.-]\|$\)/{new}\1/g"
    return " ".join(["sed -i", shlex.quote(script), *(f"{quoted_top}/{shlex.quote(path)}" for path in paths)])


def _package_to_add(link: Link, faults: Sequence[Fault], recipe: Recipe, tool: str) -> object:
    """Returns the dependency that the recipe lacks, if any. Where the library lies says more than its name."""
    providers = [path for fault in faults for path in fault.facts.get("providers", ())]
    owners = [name for name, prefix in recipe.dependencies if any(is_within(path, prefix) for path in providers)]
    if is_a_dependency(link.package, recipe, tool) or not set(owners).isdisjoint(recipe.dependency_names):
        return ""
    return "" if providers and _is_own(providers[0], recipe) else next(iter(owners), link.package)


def _is_own(path: str, recipe: Recipe) -> bool:
    return bool(recipe.prefix) and is_within(path, recipe.prefix)


def _run_path_flags(faults: Sequence[Fault]) -> list[str]:
    """Returns flags with absolute paths, since make, Ninja and the shell each need $ORIGIN escaped differently."""
    folders = dict.fromkeys(
        os.path.normpath(entry.replace("$ORIGIN", os.path.dirname(fault.file), 1))
        for fault in faults
        for remedy in fault.remedies
        if isinstance(remedy, AddRunPath)
        for entry in remedy.entries
    )
    path = ":".join(folders)
    return ["-Xlinker", f"-rpath={path}"] if "," in path else [f"-Wl,-rpath,{path}"]


def _literal(value: object) -> str:
    """Returns a Python literal without backticks, because backticks enclose the code in a fix."""
    return repr(value).replace("`", r"\x60")


def _words(key: str, **values: object) -> str:
    return fill(table("remedies")["how"][key], values, "")


class _Easyconfig:
    def __init__(self, recipe: Recipe, part: Part, additions: Additions) -> None:
        self.recipe, self.part, self.additions = recipe, part, additions

    def _with_others(self, place: tuple[str, ...], piece: str, key: str = "") -> list[str]:
        """Returns this piece of a parameter's value together with those that other fixes put there."""
        pieces = self.additions.setdefault(place, {})
        pieces[key or piece] = piece
        return list(pieces.values())

    def text(self, text: str) -> str:
        pieces = text.split(self.recipe.prefix + "/") if self.recipe.prefix else [text]
        return _literal("%(installdir)s/".join(_STARTS_A_TEMPLATE.sub("%%", piece) for piece in pieces))

    def add_flags(self, variables: Sequence[str], flags: Sequence[str]) -> str:
        quoted = _SPECIAL_IN_DOUBLE_QUOTES.sub(r"\\\g<0>", shlex.join(flags))
        return self.put_before_commands(" ".join(f'{name}="${name} {quoted}"' for name in variables))

    def put_before_commands(self, assignments: str) -> str:
        # This goes last and without `export`, so that it also extends what the recipe's own text assigns.
        steps = [self._extend(prefix, f"{assignments} ") for prefix in self.part.command_prefixes]
        return ", and ".join(steps) or _words("any_prefix", code=self.text(f" {assignments} "))

    def edit_files(self, edit: EditBuildFiles) -> str:
        return self._run_first(sed_command(edit.paths, edit.old, edit.new, _TOP))

    def remove_file(self, path: str) -> str:
        return self._run_first(f"rm -f {_TOP}/{shlex.quote(path)}")

    def _run_first(self, command: str) -> str:
        # This goes first, since the recipe's own text may end with variables for the build command.
        code = self.text(f"{command} && ").replace(_TOP, "." if self.part.is_extension else "%(start_dir)s")
        prefix = next(iter(self.part.command_prefixes), CommandPrefix("preconfigopts"))
        if self.part.is_extension and prefix.is_own:
            return _words("start_option", extension=self.part.name, name=prefix.name, code=code)
        if self.part.is_extension:
            code = f"{code} + {_literal(prefix.value)}" if prefix.value else code
            return _words("add_option", extension=self.part.name, name=prefix.name, code=code)
        if not isinstance(prefix.value, str):
            return _words("line", code=f"{prefix.name} = [{code} + x for x in {prefix.name}]")
        return _words("line", code=f"{prefix.name} = {code}" + (f" + {prefix.name}" if prefix.is_own else ""))

    def _extend(self, prefix: CommandPrefix, text: str) -> str:
        name, is_text = prefix.name, isinstance(prefix.value, str)
        is_appended = prefix.is_own if self.part.is_extension else (prefix.is_own and prefix.value) or not is_text
        if not is_appended:
            text = "".join(self._with_others((self.part.name, name), text))
        code = self.text(f" {text}" if prefix.value and not (is_text and prefix.value.endswith(" ")) else text)
        if self.part.is_extension and prefix.is_own:
            return _words("extend_option", extension=self.part.name, name=name, code=code)
        if self.part.is_extension:
            code = f"{_literal(prefix.value)} + {code}" if prefix.value else code
            return _words("add_option", extension=self.part.name, name=name, code=code)
        operator = "+=" if is_appended else "="
        return _words("line", code=f"{name} {operator} {code}" if is_text else f"{name} = [x + {code} for x in {name}]")

    def entry(self, parameter: str, key: str, code: str) -> str:
        """Returns the statement that sets one entry of a parameter that is a dict."""
        if parameter in self.recipe.stated:
            return f"{parameter}[{key!r}] = {code}"
        return f"{parameter} = {{{', '.join(self._with_others((parameter,), f'{key!r}: {code}', key))}}}"

    def extend_variable(self, name: str, value: str) -> str:
        present = self.recipe.stated.get("modextravars", {}).get(name)
        if not present:
            return self.entry(
                "modextravars", name, self.text(":".join(self._with_others(("modextravars", name), value)))
            )
        inner = "['value']" if isinstance(present, dict) else ""
        return f"modextravars[{name!r}]{inner} += {self.text(f':{value}')}"

    def prepend_library_path(self, folder: str) -> str:
        recipe, is_own = self.recipe, _is_own(folder, self.recipe)
        path = os.path.relpath(folder, recipe.prefix) if is_own else folder
        code = self.text(glob.escape(path) if recipe.globs_paths else path)
        present = recipe.stated.get("modextrapaths", {}).get("LD_LIBRARY_PATH", ())
        present = present.get("paths", ()) if isinstance(present, dict) else present
        added = self._with_others(("modextrapaths", "LD_LIBRARY_PATH"), code)
        paths = [*map(_literal, [present] if isinstance(present, str) else present), *added]
        line = self.entry("modextrapaths", "LD_LIBRARY_PATH", f"[{', '.join(paths)}]" if paths[1:] else code)
        return _words("library_path", code=line, absolute="" if is_own or recipe.globs_paths else "True")

    def edit_run_paths(self, folder: str, faults: Sequence[Fault]) -> str:
        command = _words("patchelf", files=shlex.join(dict.fromkeys(fault.file for fault in faults)), folder=folder)
        is_own = all(_is_own(fault.file, self.recipe) for fault in faults)
        operator = "+=" if "postinstallcmds" in self.recipe.stated else "="
        code = self.text(command)
        if is_own and operator == "=":
            code = ", ".join(self._with_others(("postinstallcmds",), code))
        return _words("after_install" if is_own else "after_its_install", code=code, operator=operator)


class _SpackRecipe:
    def __init__(self, recipe: Recipe, part: Part) -> None:
        self.recipe, self.part = recipe, part

    def text(self, text: str) -> str:
        """Returns Python code that takes prefixes from the spec, since their hashes change with the recipe."""
        named = {prefix: f"self.spec[{name!r}].prefix" for name, prefix in self.recipe.dependencies}
        named[self.recipe.prefix] = "self.prefix"
        named.pop("", None)
        pieces = re.split(f"({'|'.join(map(re.escape, named))})(?=/)", text) if named else [text]
        return " + ".join(named.get(piece) or _literal(piece) for piece in pieces if piece)

    def add_flags(self, variables: Sequence[str], flags: Sequence[str]) -> str:
        code = self.text(shlex.join(flags))
        calls = " and ".join(_words("append_flags", name=name, code=code) for name in variables)
        return _words("build_environment" if self.part.name else "its_build_environment", calls=calls)

    def edit_files(self, edit: EditBuildFiles) -> str:
        pattern = _literal(rf"{re.escape(edit.old)}(?![\w=+.-])")
        arguments = ", ".join([pattern, *map(_literal, [edit.new, *edit.paths])])
        return _words("patch_method", code=f"filter_file({arguments})")

    def remove_file(self, path: str) -> str:
        return _words("patch_method", code=f"force_remove({_literal(path)})")

    def extend_variable(self, name: str, value: str) -> str:
        return f"env.append_path({name!r}, {self.text(value)})"

    def prepend_library_path(self, folder: str) -> str:
        return _words("run_environment", code=self.text(folder))
