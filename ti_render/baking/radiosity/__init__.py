"""Radiosity: view-independent diffuse lighting, solved once over a scene's surfaces."""
