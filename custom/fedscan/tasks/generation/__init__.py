"""Drawing images like each site's, with one shared generator."""

from fedscan.tasks.generation.module import GanModule

TASK = GanModule
