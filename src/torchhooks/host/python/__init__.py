"""What Python loads, and in which order: interpreter, torch, packages and distributions. Nothing here judges."""
