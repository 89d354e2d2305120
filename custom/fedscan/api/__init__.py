"""fedscan from Python: one function for each command. Each loads only what it needs."""

from fedscan.api.checking import check, clear_cache
from fedscan.api.deploying import check_site, poc, provision
from fedscan.api.running import demo, export, report, simulate
from fedscan.api.using import evaluate, onnx, predict

__all__ = [
    "check",
    "check_site",
    "clear_cache",
    "demo",
    "evaluate",
    "export",
    "onnx",
    "poc",
    "predict",
    "provision",
    "report",
    "simulate",
]
