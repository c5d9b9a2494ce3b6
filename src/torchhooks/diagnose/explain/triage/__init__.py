"""Sorts the failures of PyTorch's test step: what crashed, what is flaky, what the node explains, and the rest."""
