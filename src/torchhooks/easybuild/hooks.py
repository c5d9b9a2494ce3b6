"""The hooks. They only validate settings and attach an Installation, which does the rest.

Step hooks do not fire for extensions, and what they put in the environment does not reach them. So the
Installation wraps the easyblock's own methods instead, and the easyblocks attach one in the same way.
"""

from __future__ import annotations

from typing import Any

from .installation import attach
from .recipe import check_recipe_settings, site_settings
from .wrapping import as_easybuild_errors


def start_hook(*_: Any, **__: Any) -> None:
    with as_easybuild_errors():
        site_settings()


def parse_hook(easyconfig: Any, *_: Any, **__: Any) -> None:
    with as_easybuild_errors():
        check_recipe_settings(easyconfig)


# Whichever of these steps comes first: --module-only and --sanity-check-only skip the earlier ones.
def pre_fetch_hook(block: Any, *_: Any, **__: Any) -> None:
    attach(block)


def pre_ready_hook(block: Any, *_: Any, **__: Any) -> None:
    attach(block)


def pre_sanitycheck_hook(block: Any, *_: Any, **__: Any) -> None:
    attach(block)


HOOKS = (start_hook, parse_hook, pre_fetch_hook, pre_ready_hook, pre_sanitycheck_hook)
