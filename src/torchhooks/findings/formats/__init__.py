"""Renders reports as text, JUnit XML or HTML, and saves them."""
