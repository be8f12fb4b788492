"""The Taichi kernels of each differentiable operation, forward and backward. None needs PyTorch."""
