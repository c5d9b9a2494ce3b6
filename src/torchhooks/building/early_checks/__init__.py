"""The checks that stop a build before its end."""
