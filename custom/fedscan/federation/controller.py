"""The server's component for a study."""

from nvflare.apis.fl_context import FLContext

from fedscan.errors import FedscanError, RunError
from fedscan.federation.context import SiteContext
from fedscan.federation.server.broadcast import BroadcastingController
from fedscan.federation.server.study_workflow import StudyWorkflow


class StudyController(BroadcastingController):
    """The controller that runs the job's study."""

    def run_workflow(self, fl_ctx: FLContext) -> None:
        context = SiteContext.of(fl_ctx)
        try:
            study = context.job.study
        except FedscanError as error:
            raise RunError(f"The server refuses: {error}") from None
        self.deadline_seconds = study.deadline_seconds
        self.dead_sites_return = not context.is_simulated or study.can_lose_a_site
        StudyWorkflow(self, context, self._engine.get_component("aggregator")).run()
