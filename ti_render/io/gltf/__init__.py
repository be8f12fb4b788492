"""Reads glTF 2.0 and GLB. The entry point is `reader.read`."""
