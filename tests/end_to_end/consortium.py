"""Provisioned kits as real processes on loopback, driven through the admin console."""

import re
import socket
from contextlib import ExitStack

import yaml

from fedscan.config.site import share_of_cores
from fedscan.provision.kits import shipped_project
from tests.end_to_end.tools import kill_tree, run, started, wait_for

SERVER, ADMIN = "localhost", "coordinator@example.org"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def provision(root, names, port):
    project = shipped_project()
    server, *_, admin = project["participants"]
    sites = [{"name": name, "type": "client", "org": "hospital"} for name in names]
    project["participants"] = [server | {"fed_learn_port": port}, *sites, admin]
    root.mkdir(exist_ok=True)
    (root / "project.yml").write_text(yaml.safe_dump(project))
    run("fedscan", "provision", root / "project.yml", "--out", root / "kits")
    return max(root.glob("kits/*/prod_*"))


class Consortium(ExitStack):
    def __init__(self, root, datasets, edges=()):
        super().__init__()
        self.root, self.datasets, self.port, self.processes = root, datasets, free_port(), {}
        self.kits = provision(root, [*datasets, *edges], self.port)

    def write_site_file(self, name, dataset="phantoms", models=None, **policy):
        site_file = {
            "datasets": {dataset: str(self.datasets[name])},
            "models": models,
            "policy": policy,
            "threads": share_of_cores(len(self.datasets)),
        }
        (self.kits / name / "local" / "fedscan.yaml").write_text(yaml.safe_dump(site_file))

    def start(self, name, kit=None):
        log = self.enter_context((self.root / f"{name}.out").open("a"))
        script = (kit or self.kits / name) / "startup" / "sub_start.sh"
        self.processes[name] = self.enter_context(started(script, "--once", output=log, start_new_session=True))

    def start_all(self):
        self.start_server()
        for name in self.datasets:
            self.start(name)
        self.wait_for_sites()

    def start_server(self):
        self.start(SERVER)
        wait_for(self._is_listening)

    def wait_for_sites(self, edges=0):
        wait_for(lambda: f"Registered clients: {len(self.datasets) + edges}" in self.console("check_status server"))

    def kill(self, name):
        kill_tree(self.processes[name])
        self.processes[name].wait()

    def console(self, *commands):
        script = self.kits / ADMIN / "startup" / "fl_admin.sh"
        return run(script, input="\n".join([ADMIN, *commands, "bye\n"]), env={"HOME": str(self.root)})

    def export(self, study, folder, *settings):
        run("fedscan", "export", study, "--out", self.root / folder, *(f"--set={setting}" for setting in settings))
        return self.root / folder

    def submit(self, job):
        output = self.console(f"submit_job {job}")
        assert "Submitted job" in output, output
        return re.search(r"Submitted job: (\S+)", output)[1]

    def folder_of(self, job_id):
        return self.kits / SERVER / job_id

    def wait(self, job_id):
        """The job's final status."""
        wait_for(lambda: "FINISHED" in (self.kits / SERVER / "fedscan" / "jobs" / job_id / "meta").read_text(), 400)
        return re.search(r"FINISHED:\w+", self.console(f"list_jobs {job_id}"))[0]

    def download(self, job_id):
        self.console(f"download_job {job_id}")
        return self.kits / ADMIN / "transfer" / job_id

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
