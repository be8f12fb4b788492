"""Errors, validation, transforms and colour. Independent of scenes and of Taichi."""
