"""The material and the lights of OpenGL's fixed-function pipeline, as MuJoCo configures it.

Their colours are display values, which `Raster` writes to `color` without sRGB encoding. A scene
with such a material may have only these lights, and needs a black background. It has no `radiance`.
"""
