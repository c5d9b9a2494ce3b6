"""Runs Lmod and Environment Modules. The real tool is always asked what loading a module does."""
