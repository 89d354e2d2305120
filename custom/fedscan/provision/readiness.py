"""Checks that a hospital is ready to join: its kit, versions, settings, data and connection."""

import datetime
import json
import re
import socket
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cryptography import x509
from nvflare.lighter.constants import ProvFileName
from nvflare.lighter.utils import verify_folder_signature

from fedscan import __version__
from fedscan.config.cohort import Cohort
from fedscan.config.document import is_edge
from fedscan.config.site import SITE_FILE, Dataset, load_site_file
from fedscan.errors import FedscanError
from fedscan.federation.kit import identity_in, settings_in
from fedscan.layouts import index_dataset
from fedscan.provision.builder import SITE_GUARD, VERSION_FILE, job_classes

_CONNECT_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Verdict:
    subject: str
    passed: bool
    detail: str


def check_kit(kit: Path) -> Iterator[Verdict]:
    if not (kit / "startup" / "fed_client.json").is_file():
        raise FedscanError(f"{kit}: is not a site's kit. Name the folder that holds startup/ and local/.")
    checks = {
        "Kit": _kit,
        "Versions": _versions,
        "Settings": _settings,
        "Site file": _site_file,
        "Connection": _connection,
    }
    for subject, check in checks.items():
        yield (verdict := _attempt(subject, partial(check, kit)))
        if check is _site_file and verdict.passed:
            for name, dataset in load_site_file(kit / "local" / SITE_FILE).datasets.items():
                yield _attempt(f"Dataset {name}", partial(_dataset, name, dataset))


def _attempt(subject: str, check: Callable[[], str]) -> Verdict:
    try:
        return Verdict(subject, True, check())
    except (FedscanError, OSError, ValueError, KeyError) as error:
        return Verdict(subject, False, str(error))


def _kit(kit: Path) -> str:
    startup = kit / "startup"
    if not verify_folder_signature(str(startup), str(startup / "rootCA.pem"), True, ProvFileName.SIGNATURE_JSON):
        raise FedscanError(f"{startup}: has changed since it was signed. Ask the coordinator for the kit again.")
    if (startup / "client.key").stat().st_mode & 0o077:
        raise FedscanError(f"{startup / 'client.key'}: other users can read it. Run chmod 600 on it.")
    identity = identity_in(kit, settings_in(kit)["client"]["fqsn"])
    identity.public_key_of(identity.name, identity.certificate)
    end = x509.load_pem_x509_certificate(identity.certificate.encode()).not_valid_after_utc
    days = (end - datetime.datetime.now(datetime.UTC)).days
    return f"signed, for {identity.name}. Its certificate lasts until {end:%Y-%m-%d}, {days} more days."


def _versions(kit: Path) -> str:
    """A kit outlives upgrades. It is each job that needs one version everywhere."""
    made_with = (kit / "startup" / VERSION_FILE).read_text()
    if _release(made_with) > _release(__version__):
        raise FedscanError(f"the kit was made with fedscan {made_with}, and this is {__version__}. Upgrade fedscan.")
    return ", ".join(f"{package} {version(package)}" for package in ("fedscan", "nvflare", "torch", "tenseal"))


def _release(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))


def _settings(kit: Path) -> str:
    resources, rights = _local(kit, "resources.json"), _local(kit, "authorization.json")["permissions"].values()
    faults = {
        "log streaming is on": resources.get("allow_log_streaming", True),
        "the allow-list is not fedscan's": sorted(resources.get("class_allow_list", []))
        != job_classes("config_fed_client.json")
        or resources.get("class_list_enforcement_mode", "enforce") != "enforce",
        "the console's file commands are allowed": all(c.get("path") != SITE_GUARD for c in resources["components"]),
        "submitted code is allowed": any(
            isinstance(role, str) or role.get("byoc", "none") != "none" for role in rights
        ),
    }
    if found := [fault for fault, is_present in faults.items() if is_present]:
        raise FedscanError(f"{kit / 'local'}: {', and '.join(found)}. Restore the settings that came with the kit.")
    return "submitted code, log streaming and the console's file commands are refused."


def _site_file(kit: Path) -> str:
    path = kit / "local" / SITE_FILE
    site = load_site_file(path)
    if site.gpus:
        from fedscan.tasks.hardware import use_gpus

        use_gpus(site.gpus)
    if not (site.datasets or site.models or is_edge(settings_in(kit)["client"]["fqsn"])):
        raise FedscanError(f"{path}: offers no dataset. Add 'NAME: FOLDER' under 'datasets'.")
    return ", ".join(f"{rule} {json.dumps(value)}" for rule, value in site.policy)


def _dataset(name: str, dataset: Dataset) -> str:
    index = index_dataset(dataset, Cohort(dataset=name))
    if not index.usable:
        raise FedscanError(f"{dataset.path}: no case is usable. Run 'fedscan check' on it.")
    return f"{len(index.usable)} usable cases, {index.left_out.total()} left out. 'fedscan check' has the details."


def _connection(kit: Path) -> str:
    startup, server = kit / "startup", settings_in(kit)["servers"][0]
    host, _, port = server["service"]["target"].rpartition(":")
    context = ssl.create_default_context(cafile=startup / "rootCA.pem")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # NVFlare's certificates lack extensions that it asks for.
    context.load_cert_chain(startup / "client.crt", startup / "client.key")
    context.maximum_version = ssl.TLSVersion.TLSv1_2  # In 1.3 the handshake ends before the server has judged us.
    try:
        with (
            socket.create_connection((host, int(port)), _CONNECT_SECONDS) as link,
            context.wrap_socket(link, server_hostname=host),
        ):
            return f"{host}:{port} and this site accept each other's certificates."
    except (ssl.SSLError, ConnectionResetError) as error:
        raise FedscanError(
            f"{host}:{port} answers, but the certificates do not match ({error}). Ask for a new kit."
        ) from None
    except OSError as error:
        raise FedscanError(
            f"{host}:{port} cannot be reached ({error}). Start the server, or open that port outwards."
        ) from None


def _local(kit: Path, name: str) -> Any:
    """As NVFlare does, prefers the site's own copy to the default."""
    own = kit / "local" / name
    return json.loads((own if own.exists() else own.with_name(f"{name}.default")).read_bytes())
