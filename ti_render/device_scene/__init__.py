"""The scene in device buffers: table layouts, packing and upload."""
