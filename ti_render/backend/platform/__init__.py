"""Drivers and the operating system."""
