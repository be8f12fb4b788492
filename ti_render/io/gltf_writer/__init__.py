"""Writes a scene as binary glTF, through pygltflib."""
