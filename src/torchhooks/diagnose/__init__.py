"""Finds the cause of a failure: in a log (explain), in an import (doctor) or in real use (verify)."""
