"""Writers of rendered frames and their ground truth, in the BOP and COCO formats."""

from ti_render.datasets.bop import BopWriter
from ti_render.datasets.coco import CocoWriter

__all__ = ["BopWriter", "CocoWriter"]
