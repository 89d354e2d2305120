"""Lets a site receive a job that holds starting weights."""

from functools import partialmethod

from aiohttp import ClientSession
from nvflare.apis.fl_component import FLComponent
from nvflare.fuel.f3.drivers.aio_http_driver import MAX_FRAME_SIZE


class LargeJobs(FLComponent):
    """NVFlare sends a job as one message, and leaves a site's link at aiohttp's limit of 4 MB a message."""

    def __init__(self) -> None:
        super().__init__()
        connect = partialmethod(ClientSession.ws_connect, max_msg_size=MAX_FRAME_SIZE)
        ClientSession.ws_connect = connect  # type: ignore[method-assign, assignment]
