"""Finds the cause of a failure in a build's or an import's log."""
