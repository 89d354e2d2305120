"""Lets a provisioned server outlive its own restarts and its sites'."""

from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import RunProcessKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.storages.filesystem_storage import FilesystemStorage


class KitStorage(FilesystemStorage):
    """Takes relative paths from the kit, where a server runs. NVFlare's default is the temporary folder."""

    def __init__(self, root_dir: str = "/") -> None:
        super().__init__(str(Path(root_dir).absolute()))

    def _object_path(self, uri: str) -> str:
        return str(super()._object_path(str(Path(uri).absolute())))


class ServerKeeper(FLComponent):
    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        engine = fl_ctx.get_engine()
        if event_type == EventType.SYSTEM_START:
            engine.job_runner.update_unfinished_jobs(fl_ctx)  # They would stay RUNNING for good.
            engine.job_runner.client_outcome_wait_timeout = 0  # A dead site would hold up a finished job, then fail it.
        elif event_type == EventType.CLIENT_REGISTER_PROCESSED:
            # A site that restarts gets a new token, which the running jobs must know it by.
            current = {client.name: client for client in engine.get_clients()}
            for job in list(engine.run_processes.values()):
                members = [current.get(client.name, client) for client in job[RunProcessKey.PARTICIPANTS].values()]
                job[RunProcessKey.PARTICIPANTS] = {client.token: client for client in members}
