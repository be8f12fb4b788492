"""Reads COLLADA (`.dae`, `.zae`)."""
