"""Compute capabilities, toolkits, and the architecture list."""
