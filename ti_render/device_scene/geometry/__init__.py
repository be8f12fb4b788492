"""Vertex data on the device."""
