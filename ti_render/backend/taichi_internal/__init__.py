"""The only package that uses Taichi's private API."""
