"""The audit: files and the environment they will run in, to findings."""
