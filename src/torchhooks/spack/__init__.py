"""The Spack adapter. It works only inside Spack, through the API of the Spack that imports it."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .mixin import TorchHooksMixin

__all__ = ["TorchHooksMixin"]


def __getattr__(name: str) -> object:
    if name != "TorchHooksMixin":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        import spack.package_base  # noqa: F401
    except ImportError as error:
        raise ImportError(f"TorchHooksMixin can be imported only inside Spack, from a package.py ({error})") from None
    from .mixin import TorchHooksMixin

    return TorchHooksMixin
