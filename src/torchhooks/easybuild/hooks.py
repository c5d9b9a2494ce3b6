"""The hooks. They only validate settings and attach a SupervisedInstallation, which does the rest.

Step hooks do not fire for extensions, and what they put in the environment does not reach them. So the
easyblock's own methods are wrapped instead, and the shipped easyblocks attach in the same way.
"""

import os
import sys
from typing import Any

from ..building import status
from ..findings.formats.text import render_finding
from ..findings.judging import judge
from .requirements import is_usable, what_is_lacking
from .wrapping import as_easybuild_errors, site_settings

# A site's own hooks of these names may change what is fetched or patched, so our trial of that proves less.
SOURCE_HOOKS = ("pre_fetch_hook", "post_fetch_hook", "post_source_hook", "post_extract_hook", "pre_patch_hook")
SITES_SOURCE_HOOKS: list[str] = []


def start_hook(*_: Any, **__: Any) -> None:
    if status.QUESTION in os.environ:
        status.answer()
        sys.exit(0)
    with as_easybuild_errors():
        for finding in judge(what_is_lacking(), site_settings().policy, "easybuild").findings:
            print(f"== torchhooks: {render_finding(finding)}", flush=True)
    if is_usable():
        from .resuming import resume_command

        resume_command("--rebuild")


def pre_build_and_install_loop_hook(entries: list[Any], *_: Any, **__: Any) -> None:
    if is_usable():
        from .whole_run import start

        with as_easybuild_errors():
            start(entries)


def post_build_and_install_loop_hook(results: list[Any], *_: Any, **__: Any) -> None:
    if is_usable():
        from .whole_run import note_results

        note_results(results)


def end_hook(*_: Any, **__: Any) -> None:
    if is_usable():
        from .whole_run import end

        end()


def parse_hook(easyconfig: Any, *_: Any, **__: Any) -> None:
    if is_usable():
        from .layers import check_recipe_settings, keep_settings_in_copies

        with as_easybuild_errors():
            check_recipe_settings(easyconfig)
        keep_settings_in_copies(easyconfig)


def _attach(block: Any) -> None:
    if is_usable():
        from .installation import attach

        attach(block)


# Attach in whichever of these steps runs first: --module-only and --sanity-check-only skip the earlier ones.
def pre_fetch_hook(block: Any, *_: Any, **__: Any) -> None:
    _attach(block)


def pre_ready_hook(block: Any, *_: Any, **__: Any) -> None:
    _attach(block)


def pre_sanitycheck_hook(block: Any, *_: Any, **__: Any) -> None:
    _attach(block)


HOOKS = (
    start_hook,
    parse_hook,
    pre_build_and_install_loop_hook,
    post_build_and_install_loop_hook,
    pre_fetch_hook,
    pre_ready_hook,
    pre_sanitycheck_hook,
    end_hook,
)
