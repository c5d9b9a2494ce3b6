"""The EasyBuild adapter. Importing this module does not need EasyBuild."""

import functools
from collections.abc import Callable, MutableMapping
from typing import Any

__all__ = ["chain_hooks"]


def chain_hooks(namespace: MutableMapping[str, Any]) -> None:
    """Adds torchhooks to a hooks file: call `chain_hooks(globals())` on its last line.

    If the file already has a hook of the same name, that hook runs first.
    """
    from .hooks import HOOKS, SITES_SOURCE_HOOKS, SOURCE_HOOKS

    SITES_SOURCE_HOOKS[:] = [name for name in SOURCE_HOOKS if namespace.get(name) not in (None, *HOOKS)]
    for ours in HOOKS:
        theirs = namespace.get(ours.__name__)
        namespace[ours.__name__] = _chained(theirs, ours) if callable(theirs) and theirs is not ours else ours


def _chained(theirs: Callable[..., Any], ours: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(ours)
    def hook(*args: Any, **kwargs: Any) -> Any:
        result = theirs(*args, **kwargs)
        ours(*args, **kwargs)
        return result

    return hook
