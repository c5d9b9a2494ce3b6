"""Puts findings into words for the shell, EasyBuild or Spack."""
