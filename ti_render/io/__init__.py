"""Model file readers. Nothing here imports Taichi."""
