"""Faults and remedies as data, and how they become a report: severity, waivers, grouping, wording and formats."""
