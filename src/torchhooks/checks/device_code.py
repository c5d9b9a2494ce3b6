"""missing-device-code: no cubin and no PTX can run on one of the site's GPUs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..cuda.capability import Capability, spell
from ..elf.fatbin import Container, Image, has_kernels, read_containers
from ..elf.source import ElfError, Source
from ..findings import ERROR, WARNING, Finding, Site
from ..knowledge.fixes import set_gpus
from .context import Context, short
from .missing import unreadable

_FEW_CONTAINERS = 8

Targets = frozenset[tuple[Capability, bool]]  # each with whether it is PTX


def _targets(images: Sequence[Image]) -> Targets:
    return frozenset((Capability(*divmod(image.number, 10), image.suffix), image.kind == "ptx") for image in images)


def _covers(targets: Targets, gpu: Capability) -> bool:
    return any(target.runs_on(gpu.plain, as_ptx) for target, as_ptx in targets)


def _general(containers: Sequence[Container]) -> list[Targets]:
    """The architecture sets of the general code: all but the few kernels for one special architecture."""
    counts = Counter(_targets(container.images) for container in containers)

    def width(targets: Targets) -> int:
        return len({target.plain for target, _ in targets})

    def is_portable(targets: Targets) -> bool:
        return any(not target.suffix for target, _ in targets)

    main = max(counts, key=lambda each: (is_portable(each), counts[each], width(each)))

    def is_special(targets: Targets) -> bool:
        if targets == main or width(targets) > 1:
            return False
        if is_portable(main) and not is_portable(targets):
            return True
        return counts[targets] <= counts[main] and (
            width(main) > 1 or counts[targets] < min(counts[main], _FEW_CONTAINERS)
        )

    return [targets for targets in counts if not is_special(targets)]


def check(context: Context, path: str, gpus: Sequence[Capability]) -> bool:
    """Returns whether the file has any device code."""
    try:
        with Source(context.files.openable(path)) as source:
            found = read_containers(source)
            # Relocatable code has been linked into the other containers, where there are any.
            containers = [each for each in found if not each.relocatable] or found
            kinds = {_targets(container.images) for container in containers}
            if all(_covers(targets, gpu) for targets in kinds for gpu in gpus):
                return bool(found)
            containers = [container for container in containers if has_kernels(source, container)]
    except (OSError, ElfError) as error:
        context.causes.add(path, unreadable(path, f"its device code cannot be read: {error}"))
        return True
    if containers:
        _judge(context, path, containers, gpus)
    return True


def _judge(context: Context, path: str, containers: Sequence[Container], gpus: Sequence[Capability]) -> None:
    general = _general(containers)
    uncovered = [gpu.plain for gpu in gpus if not any(_covers(targets, gpu) for targets in general)]
    partly = [gpu.plain for gpu in gpus if not all(_covers(targets, gpu) for targets in general)]
    if uncovered:
        images = {image for each in containers if _targets(each.images) in general for image in each.images}
        names = dict.fromkeys(map(str, sorted(images, key=lambda image: image[:3])))
        finding = Finding(
            "missing-device-code",
            ERROR,
            f"there is no code that runs on GPUs of capability {spell(uncovered)}",
            "rebuild from source for every GPU of the site: "
            + set_gpus(context.tool, spell([g.target for g in gpus], ",")),
            (Site(path),),
            (("has", f"{', '.join(names)}  in {short(path)}"),),
        )
        context.causes.add(spell(uncovered), finding, keep_details=True)
    elif partly:
        finding = Finding(
            "missing-device-code",
            WARNING,
            "some kernels do not run on every GPU; libraries that choose kernels by GPU are built that way",
            "nothing, unless a program reports that no kernel image is available",
            (Site(path),),
            (("partly", f"{spell(partly)}  in {short(path)}"),),
        )
        context.causes.add("partly", finding, keep_details=True)
