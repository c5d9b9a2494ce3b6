"""Describes an installation to the checks and the trial: its files, the system around it, and what was asked."""
