"""The checks that run before a build, or inside it, instead of after."""
