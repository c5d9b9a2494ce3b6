"""The one error type for input that the user can correct."""


class UsageError(Exception):
    """Bad usage or settings. The message names the cause."""


class BuildStopped(Exception):
    """Raised to stop a build. The findings have already been shown, and the message sums them up."""
