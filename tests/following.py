"""Applies the printed words of a fix to a recipe, as a maintainer would who knows nothing else."""

import ast
import re

from lab import MODULE_SOURCE, write


def printed(output, label):
    return list(dict.fromkeys(re.findall(rf"^  +{label} +(.*)$", output, re.M)))


def the_fix(output, words):
    """The one alternative, among all printed fixes, that holds these words."""
    (found,) = {each for fix in printed(output, "fix") for each in fix.split("; or ") if words in each}
    return found


def snippets(text):
    return re.findall(r"`([^`]*)`", text)


def append(recipe, *lines):
    recipe.write_text(recipe.read_text() + "".join(f"{line}\n" for line in lines))


def paste(recipe, fix):
    """Into an easyconfig."""
    before = recipe.read_text()
    for name, option in re.findall(r"give (\S+) in exts_list the option `([^`]*)`", fix):
        change(recipe, "exts_list", lambda entries, n=name, o=option: _with_option(entries, n, o))
    for key, name, addition in re.findall(r"end the (\w+) of (\S+) in exts_list with `\+ ([^`]*)`", fix):
        change(recipe, "exts_list", lambda entries, k=key, n=name, a=addition: _extended(entries, n, k, a))
    for lines in re.findall(r"end the easyconfig with (`[^`]*`(?: and `[^`]*`)*)", fix):
        append(recipe, *snippets(lines))
    assert recipe.read_text() != before, fix


def _with_option(entries, name, option):
    return [(*each[:2], {**dict(*each[2:]), **eval(f"{{{option}}}")}) if each[0] == name else each for each in entries]


def _extended(entries, name, key, addition):
    (options,) = (each[2] for each in entries if each[0] == name)
    options[key] += ast.literal_eval(addition)
    return entries


def change(recipe, key, edit):
    """Edits the value of a parameter that easybuild_site.easyconfig wrote."""
    lines = recipe.read_text().splitlines()
    (index,) = (index for index, line in enumerate(lines) if line.startswith(f"{key} = "))
    lines[index] = f"{key} = {edit(ast.literal_eval(lines[index].partition(' = ')[2]))!r}"
    recipe.write_text("\n".join(lines) + "\n")


def depend_on(recipe, name, version):
    change(recipe, "dependencies", lambda old: [*(each for each in old if each[0] != name), (name, version)])


def spack_methods(*fixes):
    """The methods of a Spack recipe that hold what the fixes add."""
    bodies = {}
    for fix in fixes:
        for calls, method in re.findall(r"add (`[^`]*`(?: and `[^`]*`)*) to (setup_\w+)", fix):
            bodies.setdefault(method, []).extend(f"    {call}" for call in snippets(calls))
    return [line for method, body in bodies.items() for line in (f"def {method}(self, env):", *body)]


def settings_from(fix):
    """The text of a settings file that holds what the fix adds."""
    keys = re.search(r"add \[\[package]] with (.*?) to the settings", fix)[1]
    return "[[package]]\n" + re.sub(r", (?=\w+ = )", "\n", keys)


def module_source(folder, name, code, suffix="c"):
    return write(folder / f"{name}.{suffix}", MODULE_SOURCE.format(name=name, code=code))
