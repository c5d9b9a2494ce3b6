"""Guesses from a build's scripts and variables whether it is meant to compile GPU kernels. A guess stops no build."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from ..host.python.distributions import normal_name
from ..knowledge import table
from .description import Build

_ON, _OFF = ("1", "on", "true", "yes"), ("0", "off", "false", "no")
_CHOOSES_PARTS = re.compile(r"BUILD|WITH|USE_|ABLE|SKIP|NO_|ONLY|CUDA|GPU|_OPS|_EXT")
_OPTION_WITHOUT_GPU = re.compile(
    r"-D\s*\w*(CUDA|GPU|HIP|ROCM)\w*(:BOOL)?=\W?(0|OFF|FALSE|NO)\b|--(no|disable|without)[-_](cuda|gpu)|[=-]cpu\b", re.I
)
_ASKS_FOR_A_GPU = r"\.is_available\(|\.device_count\(|check_language\s*\(|nvidia-smi|FORCE_CUDA"


def table_name(build: Build) -> str:
    """Returns the name under which knowledge/cuda.toml and rocm.toml list the package."""
    name = normal_name(build.name)
    return str(table("cuda")["aliases"].get(name, name))


def is_known_to_have_kernels(build: Build) -> bool:
    name, data = table_name(build), table("cuda")
    return name in data["packages_with_kernels"] or name in data["packages"]


def needs_gpu_variables(build: Build, opt_out: Mapping[str, Sequence[str]]) -> bool:
    """Whether the build gets a GPU plan at all. Under `run`, nobody knows what else the command builds."""
    is_known = is_known_to_have_kernels(build) and bool(build.survey.scripts or not build.survey.metadata)
    return (build.tool == "shell" or build.survey.may_get_kernels or is_known) and not _opts_out(build, opt_out)


def _read_variables(build: Build) -> Iterator[tuple[str, str]]:
    """Yields the variables that are meant for this build: the recipe's own, and others that its scripts name."""
    for name, value in {**build.environment, **build.own}.items():
        if _CHOOSES_PARTS.search(name) and (name in build.own or build.survey.mentions(rf"\b{re.escape(name)}\b")):
            yield name, value.lower()


def _opts_out(build: Build, switches: Mapping[str, Sequence[str]]) -> bool:
    """Whether the recipe asks for a build without this vendor's GPUs. `switches` is an [opt_out] table."""
    variables = {**dict(_read_variables(build)), **{name: (build.variable(name) or "").lower() for name in switches}}
    spellings = {"on": _ON, "off": _OFF}
    return any(
        fnmatchcase(name, pattern) and value in spellings.get(wanted, (wanted,))
        for name, value in variables.items()
        for pattern, values in switches.items()
        for wanted in values
    )


def has_chosen_parts(build: Build) -> bool:
    """Whether the recipe has told the package which of its parts to build, other than by asking for the GPU's."""
    return bool(_OPTION_WITHOUT_GPU.search(build.options)) or any(
        value in _OFF or (value in _ON and not re.search("CUDA|GPU", name)) for name, value in _read_variables(build)
    )


def depends_on_a_visible_gpu(build: Build) -> bool:
    """Whether the scripts look for a GPU. Otherwise kernels that they skip are more likely an option that is off."""
    return build.survey.mentions(_ASKS_FOR_A_GPU)


def always_compiles(build: Build) -> bool:
    """Whether the top setup.py or CMakeLists.txt declares kernels under no condition."""
    scripts = build.survey.scripts
    if "setup.py" not in scripts:
        return bool(re.search(r"^project\s*\([^)]*\b(CUDA|HIP)\b", scripts.get("CMakeLists.txt", ""), re.M))
    try:
        statements = ast.parse(scripts["setup.py"].encode(errors="replace")).body
    except (SyntaxError, ValueError, RecursionError):
        return False
    return _declares_kernels([inner for statement in statements for inner in _without_main_guard(statement)])


def _without_main_guard(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test):
        return statement.body
    return [statement]


def _declares_kernels(statements: Sequence[ast.stmt]) -> bool:
    """Whether a CUDAExtension reaches ext_modules through statements that have no condition."""
    plain = [node for node in statements if isinstance(node, (ast.Expr, ast.Assign)) and not _has_a_condition(node)]
    doubted = {name for node in statements if node not in plain for name in _names(node)}
    for statement in plain:
        assigned = _names(statement.targets[0]) if isinstance(statement, ast.Assign) else set()
        if "CUDAExtension(" in ast.unparse(statement) and doubted.isdisjoint(assigned):
            users = (node for node in plain if node is statement or assigned & _names(node))
            if any("ext_modules=" in ast.unparse(user) for user in users):
                return True
    return False


def _has_a_condition(statement: ast.AST) -> bool:
    return any(isinstance(node, (ast.IfExp, ast.BoolOp)) for node in ast.walk(statement))


def _names(statement: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
