"""fedscan from Python: one function for each command. Each loads only what it needs."""

from fedscan.api.checking import check, clear_cache
from fedscan.api.deploying import check_site, poc, provision
from fedscan.api.requesting import answer, export_request, read_answer, request
from fedscan.api.running import demo, export, report, simulate
from fedscan.api.studies import new, schema, shipped_studies
from fedscan.api.using import evaluate, generate, onnx, predict

__all__ = [
    "answer",
    "check",
    "check_site",
    "clear_cache",
    "demo",
    "evaluate",
    "export",
    "export_request",
    "generate",
    "new",
    "onnx",
    "poc",
    "predict",
    "provision",
    "read_answer",
    "report",
    "request",
    "schema",
    "shipped_studies",
    "simulate",
]
