"""Naming an image's class."""

from fedscan.tasks.classification.module import Classifier

TASK = Classifier
