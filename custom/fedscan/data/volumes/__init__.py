"""Whole volumes with their geometry, and their masks. Arrays are (X, Y, Z); places are in RAS millimetres."""

from fedscan.data.volumes.files import write_nifti
from fedscan.data.volumes.reading import is_volume_file, read_label_layers, read_volume
from fedscan.data.volumes.volume import Grid, LabelLayer, Volume

__all__ = ["Grid", "LabelLayer", "Volume", "is_volume_file", "read_label_layers", "read_volume", "write_nifti"]
