"""Generates and refines meshes and environments."""
