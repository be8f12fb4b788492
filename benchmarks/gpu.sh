#!/usr/bin/env bash
# Checks and times the GPU backends on a machine with an NVIDIA GPU. Correctness comes first: the
# tests include comparisons with the CPU's images. Needs the `all`, `test`, `torch` and `bench`
# extras, and TI_RENDER_ASSETS.
set -euo pipefail
cd "$(dirname "$0")/.."

for backend in cuda vulkan; do
    python -m pytest -n auto -m "" --backend "$backend"
done
for backend in cuda vulkan; do
    python benchmarks/raster.py --backend "$backend" --stages
done
python benchmarks/gpu_frames.py
python benchmarks/gradients.py --backend cuda --stages
python benchmarks/views.py --backend cuda --tensors --views 4096 --msaa 1
python benchmarks/robots.py --backend cuda --only Warp --side 64 --count 4096 --rounds 3
python benchmarks/path.py --backend cuda --variant cuda_ad_rgb
for backend in cuda cpu; do
    python benchmarks/features.py --backend "$backend"
done
for thread_count in 1 2 4 8 16; do
    echo "CPU threads: $thread_count"
    TI_CPU_MAX_NUM_THREADS=$thread_count python benchmarks/features.py --only shapes
done
