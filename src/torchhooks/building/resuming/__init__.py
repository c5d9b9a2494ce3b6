"""Lets a failed build go on without repeating finished work."""
