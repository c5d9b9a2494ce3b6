"""The one error type for input that the user can correct."""


class UsageError(Exception):
    """Bad usage or settings. The message names the cause."""
