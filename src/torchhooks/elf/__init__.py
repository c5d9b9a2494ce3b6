"""Bytes to facts: dynamic tables, archives and device code. Nothing here judges."""
