"""Writes what torchhooks did in a build as an easyconfig and patches."""
