"""Models what glibc's loader would load and bind in a given environment. It reports facts and judges nothing."""
