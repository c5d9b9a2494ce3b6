"""Really imports packages and loads libraries in child processes, and works out what the outcomes mean."""
