"""Brings a site back into a running job, after its job process is killed or the whole site restarts."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey, JobConstants
from nvflare.apis.fl_context import FLContext
from nvflare.apis.job_launcher_spec import JobHandleSpec, JobReturnCode
from nvflare.app_common.job_launcher.client_process_launcher import ClientProcessJobLauncher
from nvflare.app_common.job_launcher.process_launcher import ProcessHandle

from fedscan.federation.context import RESTARTS

_MARKER = "fedscan-running"  # In a job's folder for as long as the job should be running.


class RejoiningLauncher(ClientProcessJobLauncher):
    def launch_job(self, job_meta: dict[str, Any], fl_ctx: FLContext) -> JobHandleSpec:
        marker = Path(
            fl_ctx.get_prop(FLContextKey.WORKSPACE_OBJECT).get_run_dir(job_meta[JobConstants.JOB_ID]), _MARKER
        )
        marker.touch()
        # Threads that spin while they wait make training many times slower on a machine that has other work.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        return _RestartingHandle(partial(super().launch_job, job_meta, fl_ctx), marker)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        super().handle_event(event_type, fl_ctx)
        if event_type == EventType.SYSTEM_START:
            # If the job has ended meanwhile, the server says so at the next heartbeat.
            for marker in Path(fl_ctx.get_prop(FLContextKey.WORKSPACE_ROOT)).glob(f"*/{_MARKER}"):
                meta = json.loads((marker.parent / "meta.json").read_bytes())
                fl_ctx.get_engine().start_app(marker.parent.name, job_meta=meta)


class _RestartingHandle(JobHandleSpec):
    def __init__(self, launch: Callable[[], ProcessHandle], marker: Path) -> None:
        self._launch, self._marker = launch, marker
        self._process = launch()

    def terminate(self) -> None:
        self._marker.unlink(missing_ok=True)
        self._process.terminate()

    def poll(self) -> JobReturnCode:
        # A failure reported here would end the job everywhere. The controller decides that, by the quorum.
        return JobReturnCode.SUCCESS if self._was_killed() else self._process.poll()

    def wait(self) -> None:
        self._process.wait()
        for _ in range(RESTARTS):
            if self._was_killed() and self._marker.exists():
                self._process = self._launch()
                self._process.wait()
        self._marker.unlink(missing_ok=True)

    def _was_killed(self) -> bool:
        return bool((self._process.adapter.poll() or 0) < 0)
