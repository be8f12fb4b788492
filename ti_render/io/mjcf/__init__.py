"""Converts MuJoCo's models and abstract scenes to geometry, and reads MJCF files."""
