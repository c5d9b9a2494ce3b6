"""Reads binaries, and works out what glibc would load and bind."""
