"""The dependency graph, from the installed modules and, for the others, from their easyconfigs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from easybuild.framework.easyconfig.easyconfig import process_easyconfig, robot_find_easyconfig
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version

from ..errors import UsageError

Dependency = Mapping[str, Any]


class Graph:
    def __init__(self, modules_tool: Any) -> None:
        self.modules_tool = modules_tool
        self._installed: dict[str, bool] = {}

    def is_installed(self, dependency: Dependency) -> bool:
        name = dependency["full_mod_name"]
        if name not in self._installed:
            # Only an external module may be named without its version, which needs a slow query.
            is_external = bool(dependency.get("external_module"))
            # For one name EasyBuild runs the module tool. For two it uses its cached listing, which is faster.
            self._installed[name] = self.modules_tool.exist([name, name], maybe_partial=is_external)[0]
        return self._installed[name]

    def easyconfig_of(self, dependency: Dependency) -> Any:
        """Returns the dependency's easyconfig as EasyBuild's robot finds it, or None."""
        if dependency.get("external_module"):
            return None
        path = robot_find_easyconfig(dependency["name"], det_full_ec_version(dependency))
        return process_easyconfig(path, validate=False, hidden=dependency.get("hidden", False))[0] if path else None

    def build_order(self, wanted: Sequence[Any]) -> list[Any]:
        """Returns the wanted easyconfigs and their uninstalled dependencies, dependencies first."""
        given = {entry["full_mod_name"]: entry for entry in wanted}
        done: dict[str, Any] = {}
        unresolved: dict[str, str] = {}

        def visit(easyconfig: Any, users: tuple[str, ...]) -> None:
            name = easyconfig["full_mod_name"]
            if name in users:
                raise UsageError(f"the dependencies form a circle: {' needs '.join([*users, name])}")
            if name in done:
                return
            for dependency in easyconfig["dependencies"]:
                needed = dependency["full_mod_name"]
                if needed in done or (needed not in given and self.is_installed(dependency)):
                    continue
                if found := given.get(needed) or self.easyconfig_of(dependency):
                    visit(found, (*users, name))
                else:
                    unresolved.setdefault(needed, name)
            done[name] = easyconfig

        for easyconfig in wanted:
            visit(easyconfig, ())
        if unresolved:
            listed = "; ".join(f"{needed}, which {user} needs" for needed, user in unresolved.items())
            raise UsageError(f"there is neither a module nor an easyconfig in the robot paths for {listed}")
        return list(done.values())

    def loaded_for(self, cfg: Any, with_build_dependencies: bool) -> Iterator[tuple[Dependency, Any]]:
        """Yields each dependency, with its easyconfig if it is not installed. Only those are followed further."""
        seen = set()

        def walk(cfg: Any, is_top: bool) -> Iterator[tuple[Dependency, Any]]:
            for dependency in _direct(cfg, is_top and with_build_dependencies):
                if dependency["full_mod_name"] in seen:
                    continue
                seen.add(dependency["full_mod_name"])
                found = None if self.is_installed(dependency) else self.easyconfig_of(dependency)
                if found:
                    yield from walk(found["ec"], False)
                yield dependency, found and found["ec"]

        return walk(cfg, True)


def _direct(cfg: Any, with_build_dependencies: bool) -> list[Dependency]:
    toolchain = [] if cfg.toolchain.is_system_toolchain() else [cfg.toolchain.as_dict()]
    return [*toolchain, *(dep for dep in cfg.dependencies() if with_build_dependencies or not dep["build_only"])]
