"""A loaded process to findings: one kind of fault a file."""
