"""Joins the modules that each partition lists. Partitions often have module trees of their own."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from .module import Module


def _identity(module: Module) -> Hashable:
    """Modules that agree in all of this are one installation, which may still work in only some partitions."""
    trouble = bool(module.refusal), bool(module.skipped_because), module.unchecked_because
    return module.name, module.module_file, module.roots, trouble


def joined(listings: Mapping[str, Sequence[Module]]) -> list[Module]:
    """Returns each installation once. Where a name stands for several, each gets its partitions before the name."""
    alike: dict[Hashable, dict[str, Module]] = {}
    for partition, modules in listings.items():
        for module in modules:
            alike.setdefault(_identity(module), {})[partition] = module
    repeats = Counter(next(iter(copies.values())).name for copies in alike.values())
    names = {
        (partition, module.name): f"{','.join(copies)}: {module.name}" if repeats[module.name] > 1 else module.name
        for copies in alike.values()
        for partition, module in copies.items()
    }
    modules = []
    for copies in alike.values():
        partition, first = next(iter(copies.items()))
        needs = (names[where, name] for where, module in copies.items() for name in module.dependencies)
        modules.append(
            first._replace(
                name=names[partition, first.name],
                dependencies=tuple(dict.fromkeys(needs)),
                is_selected=any(module.is_selected for module in copies.values()),
                partitions={where: module.environment for where, module in copies.items()},
            )
        )
    return sorted(modules, key=lambda module: module.name)


def _is_in(partition: str, module: Module) -> bool:
    return partition in module.partitions or not module.partitions  # Spack's are listed once, for all partitions


def as_in(partition: str, module: Module, modules: Mapping[str, Module]) -> Module:
    """Returns the module with the environment and the dependencies that it has in that partition."""
    return module._replace(
        environment=module.partitions.get(partition, module.environment),
        dependencies=tuple(name for name in module.dependencies if _is_in(partition, modules[name])),
        partitions={},
    )


def modules_in(partition: str, modules: Sequence[Module]) -> list[Module]:
    by_name = {module.name: module for module in modules}
    return [as_in(partition, module, by_name) for module in modules if _is_in(partition, module)]
