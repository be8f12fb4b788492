"""From a point on a triangle to radiance: surfaces, textures, lights and reflection."""
