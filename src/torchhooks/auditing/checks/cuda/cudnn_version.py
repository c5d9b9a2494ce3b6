"""A file gets an older cuDNN than the one it was built with. No symbol shows that; torch refuses it at first use."""

import os
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ....binary.loader.search import Loaded
from ....findings.fault import Fault
from ....findings.remedy import Remedy, UseNewer
from ....gpu.cuda.cudnn import Release, parse_release, release_of
from ...installation.installation import Installation, module_of
from ...installation.subject import Subject
from ..opened.releases import spell_release


class OlderCudnn(NamedTuple):
    loaded: str


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    for user in subject.objects:
        for name, cudnn in user.needs.items():
            if name.startswith("libcudnn.so") and isinstance(cudnn, Loaded):
                compute = partial(_faults, installation, subject, user, cudnn)
                yield from installation.remembered(("cudnn", user, cudnn), compute)


def _faults(installation: Installation, subject: Subject, user: Loaded, cudnn: Loaded) -> list[Fault]:
    release = partial(release_of, installation.files, installation.distributions)
    name = cudnn.file.soname or os.path.basename(cudnn.path)
    on_run_path = [os.path.normpath(f"{folder}/{name}") for folder in subject.process.search.run_path(user)]
    own = next(filter(installation.files.elf, on_run_path), None)
    built_with, loaded = _pinned(installation, user.path) or (release(own) if own else ()), release(cudnn.path)
    if not loaded or loaded[:2] >= built_with[:2]:
        return []
    from ..symbols.shadowing import remedies_for  # a clean audit does not need this import

    copies = [*filter(None, [own]), *installation.catalog.copies(name, user.file.machine, deep=False)]
    wanted = next((path for path in copies if release(path)[:2] >= built_with[:2]), "")
    remedies: tuple[Remedy, ...] = (UseNewer(name),)
    if wanted:
        remedies = remedies_for(cudnn, wanted, False, module_of(cudnn.path, installation.environment))
    facts = {
        "built_with": spell_release(built_with),
        "release": spell_release(loaded),
        "wanted": wanted,
        "rule": cudnn.search_rule,
        "tag": cudnn.place.via,
        "owner": cudnn.place.owner,
        "check_is_switched_off": installation.environment.get("PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK") == "1",
    }
    code = "shadowed-library" if wanted else "library-too-old"
    return [Fault(code, OlderCudnn(cudnn.path), remedies, user.path, (), name, facts)]


def _pinned(installation: Installation, path: str) -> Release:
    """Returns the cuDNN release that the metadata of the file's distribution pins."""
    owner = installation.distributions.owning(path)
    return parse_release(owner.pinned_version("nvidia-cudnn")) if owner else ()
