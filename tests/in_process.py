"""Runs an exported job's real controller logic, executors and filters in one process, with calls for its transport.

A simulator takes ten seconds to start, so only this makes it affordable to run every combination.
"""

import json
import pydoc
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLContextKey, ReservedKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.signal import Signal

from fedscan.api.sites import named_sites, with_shared_images
from fedscan.artifacts.results import Results
from fedscan.config.site import Dataset
from fedscan.config.study import load_study
from fedscan.federation.aggregator import SumAggregator
from fedscan.federation.context import SiteContext
from fedscan.federation.export import plan_job, write_job, write_starting_weights
from fedscan.federation.job import Simulation
from fedscan.federation.server.broadcast import Responses
from fedscan.federation.server.study_workflow import StudyWorkflow
from fedscan.layouts import index_dataset
from fedscan.tasks import build_task
from fedscan.training.datamodule import SiteDataModule
from fedscan.training.trainer import LocalTrainer

_LABELS = "labels=[normal, benign, malignant]"
TINY = {  # Settings on top of the `tiny_study` fixture.
    "segmentation": ["model.width=2"],
    "classification": ["task=classification", _LABELS, "model={name: test_resnet, stages: 3, pretrained: false}"],
    "detection": ["task=detection", _LABELS, "model={name: yolov6-n}", "optimizer.learning_rate=0.02", "epochs=4"],
    "generation": [
        "task=generation",
        _LABELS,
        "model={width: 4, backbone: test_resnet, pretrained: false}",
        "generation={steps: 5, classifier: {name: small-cnn}, segmenter: {name: unet, width: 2}}",
        "optimizer.learning_rate=0.002",
    ],
}
FROZEN = [*TINY["classification"], "model.frozen=true"]


class Federation:
    def __init__(self, study, sites, out, *settings, resume=False):
        loaded, self.out = load_study(study, settings, resuming=resume), Path(out)
        simulation = Simulation(sites=named_sites(sites, loaded), output=self.out)
        job = plan_job(loaded, simulation, resuming=self.out / "job" if resume else None)
        self.job = job if resume else with_shared_images(job)
        write_starting_weights(self.job, self.out / "job")
        write_job(self.job, self.out / "job")
        self.config = json.loads((self.out / "job/app/config/config_fed_client.json").read_text())
        self.executors = {}
        self.is_away = lambda step, request, site: False

    def run(self):
        context = SiteContext("server", True, self.out, self.out / "job" / "app", "job")
        StudyWorkflow(self, context, SumAggregator(self.job.study.encryption)).run()
        return Results.read(self.out / "results.json")

    def connected_sites(self):
        return self.job.participants

    def broadcast_step_and_wait(self, step, request, sites, *, quorum, payload=None, receive=None, deadlines=1):
        responses = Responses()
        shown = SimpleNamespace(**{"round": 0, "edge_round": 1} | dict(request))  # So any step can be asked its round.
        for site in sites:
            if self.is_away(step.name, shown, site):
                self.executors.pop(site, None)
                responses.absent[site] = "its process stopped."
                continue
            load = payload[site] if isinstance(payload, Mapping) else payload
            responses.bytes_down += load.size if load else 0
            result = self._deliver(step.name, request.attach(load.attach() if load else None), site)
            responses.accept(site, result, step.response, receive)
        responses.require(quorum, step.title(request))
        return responses

    def _deliver(self, step, message, site):
        workspace = SimpleNamespace(
            site_name=site, get_root_dir=lambda: self.out, get_app_dir=lambda _: self.out / "job" / "app"
        )
        context = FLContext()
        known = {ReservedKey.ENGINE: SimpleNamespace(get_workspace=lambda: workspace), ReservedKey.RUN_NUM: "job"}
        known |= {ReservedKey.IDENTITY_NAME: site, FLContextKey.SIMULATE_MODE: True, FLContextKey.TASK_NAME: step}
        for key, value in known.items():
            context.put(key, value, private=True, sticky=False)
        if site not in self.executors:
            self.executors[site] = [(entry["tasks"], _built(entry["executor"])) for entry in self.config["executors"]]
        message = self._filtered("task_data_filters", step, message, context)
        (executor,) = (executor for steps, executor in self.executors[site] if step in steps)
        result = self._filtered(
            "task_result_filters", step, executor.execute(step, message, context, Signal()), context
        )
        context.put(FLContextKey.TASK_RESULT, result, private=True, sticky=False)
        self.executors[site][0][1].handle_event(EventType.AFTER_TASK_RESULT_FILTER, context)
        return result

    def _filtered(self, direction, step, message, context):
        for chain in self.config[direction]:
            for entry in chain["filters"] if step in chain["tasks"] else ():
                message = _built(entry).process(message, context)
        return message


def run_study(study, sites, out, *settings, resume=False):
    return Federation(study, sites, out, *settings, resume=resume).run()


def _built(entry):
    return pydoc.locate(entry["path"])(**entry["args"])


def local_trainer(study, folder, name):
    """One site's training with no federation, on 2D images."""
    return LocalTrainer(SiteDataModule(build_task(study), [index_dataset(Dataset(path=folder), study.cohort)]), name)
