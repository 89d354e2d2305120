"""Tells a simulation from a deployment."""

from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext


def is_simulated(fl_ctx: FLContext) -> bool:
    """As NVFlare says. Nothing in a job can set it."""
    is_simulated_server = type(fl_ctx.get_engine()).__name__ == "SimulatorServerEngine"
    return is_simulated_server or bool(fl_ctx.get_prop(FLContextKey.SIMULATE_MODE))
