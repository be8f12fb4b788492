"""The Taichi runtime: devices, buffers and kernels. It knows nothing of scenes."""
