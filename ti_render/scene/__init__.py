"""The scene description: nodes, geometry, materials, lights and cameras. Device-independent."""

import lazy_loader

# `ti_render.shapes` is resolved as an attribute of this package, possibly before its first import.
__getattr__, _, _ = lazy_loader.attach(__name__, ["shapes"])
