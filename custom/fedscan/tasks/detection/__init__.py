"""Putting boxes around lesions."""

from fedscan.tasks.detection.module import Detector

TASK = Detector
