"""Code that runs in a build's own Python. It is copied there, and imports nothing from torchhooks."""
