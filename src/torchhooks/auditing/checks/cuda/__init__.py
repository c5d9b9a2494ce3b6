"""Checks that apply only to NVIDIA's driver and libraries."""
