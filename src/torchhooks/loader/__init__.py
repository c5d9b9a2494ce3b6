"""Facts and an environment to what glibc would load and bind. Nothing here judges."""
