"""Parsers for ELF dynamic tables, static libraries and GPU code. They report facts and judge nothing."""
