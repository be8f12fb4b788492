"""The rasterizer: z-buffered visibility, then tiled deferred shading."""
