"""Runs our code around the methods of one easyblock instance."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from easybuild.tools.build_log import EasyBuildError

from ..errors import BuildStopped, UsageError
from ..findings.wording.phrases import plain
from ..settings.layers import Settings, load_build_settings


@functools.cache
def site_settings() -> Settings:
    """Reads the site's settings once, because EasyBuild changes directory and environment as it goes."""
    return load_build_settings()


def wrap(block: Any, name: str, around: Callable[[], AbstractContextManager[None]]) -> None:
    """Wraps a method of this instance only, so that other builds in the same `eb` run are unaffected."""
    method = getattr(block, name, None)
    if method is None:  # requirements.py has reported this, unless this kind of extension has no such step
        return

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with as_easybuild_errors(), around():
            return method(*args, **kwargs)

    setattr(block, name, wrapped)


@contextmanager
def as_easybuild_errors() -> Iterator[None]:
    try:
        yield
    except BuildStopped as stop:
        raise EasyBuildError("%s", stop) from None
    except UsageError as error:
        raise EasyBuildError("torchhooks: %s", plain(str(error))) from None
