"""Outlining lesions."""

from fedscan.tasks.segmentation.module import Segmenter

TASK = Segmenter
