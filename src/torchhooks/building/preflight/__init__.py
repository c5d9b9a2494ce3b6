"""Finds out before building which packages would be changed or stopped."""
