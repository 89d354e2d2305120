import base64
from types import SimpleNamespace

import pytest

from fedscan import api
from fedscan.aggregation import bfv
from fedscan.aggregation.envelope import RunKey, seal, unseal
from fedscan.aggregation.identity import Identity
from fedscan.config.bundled import bundled
from fedscan.errors import RunError
from fedscan.federation.kit import identity_in
from fedscan.federation.messages import CertificateResponse
from fedscan.federation.server.key_agreement import agree_on_key

SITES = ("hospital-a", "hospital-b", "hospital-c")
KEY = RunKey(purpose="run 1", sites=SITES, secret=b"a secret that is long enough to search for")


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    return [api.provision(bundled("provisioning") / "project.yml", tmp_path_factory.mktemp("kits")) for _ in range(2)]


@pytest.fixture(scope="module")
def sites(projects):
    return {name: identity_in(projects[0] / name, name) for name in SITES}


def certificates(identities):
    return {name: identity.certificate for name, identity in identities.items()}


def insider(kits, name, stem):
    """Holds a certificate that the project's root signed, and believes anything."""
    pem = b"".join((kits / name / "startup" / f"{stem}.{kind}").read_bytes() for kind in ("crt", "key"))

    class Credulous(Identity):
        def public_key_of(self, site, pem):
            from cryptography import x509

            return x509.load_pem_x509_certificate(pem.encode()).public_key()

    return Credulous.from_pem(name, pem)


def test_every_site_opens_the_key_and_the_envelope_hides_it(sites):
    envelope = seal(KEY, sites["hospital-a"], certificates(sites))
    assert [unseal(envelope, site, "run 1") for site in sites.values()] == [KEY] * 3
    assert base64.urlsafe_b64encode(KEY.secret)[:40] not in envelope.sealed + envelope.model_dump_json().encode()


@pytest.mark.parametrize(("name", "stem"), [("localhost", "server"), ("coordinator@example.org", "client")])
def test_the_server_and_the_coordinator_can_neither_get_nor_make_the_key(projects, sites, name, stem):
    other = insider(projects[0], name, stem)
    widened, everyone = KEY.model_copy(update={"sites": (*SITES, name)}), certificates(sites | {name: other})
    with pytest.raises(RunError, match="not that of a current site"):
        seal(widened, sites["hospital-a"], everyone)
    with pytest.raises(RunError, match="not that of a current site"):
        unseal(seal(widened, other, everyone), sites["hospital-b"], "run 1")
    forged = seal(KEY, other, certificates(sites)).model_copy(update={"maker": "hospital-a"})
    with pytest.raises(RunError, match="not signed by a site"):
        unseal(forged, sites["hospital-b"], "run 1")


def test_another_projects_site_is_refused(projects, sites):
    stranger = insider(projects[1], "hospital-a", "client")
    envelope = seal(KEY, stranger, certificates(sites | {"hospital-a": stranger}))
    with pytest.raises(RunError, match="not issued by this project"):
        unseal(envelope, sites["hospital-b"], "run 1")


def test_a_removed_site_gets_no_key(projects, sites):
    wary = identity_in(projects[0] / "hospital-b", "hospital-b", removed_sites=["hospital-c"])
    with pytest.raises(RunError, match="hospital-c is not that of a current site"):
        unseal(seal(KEY, sites["hospital-a"], certificates(sites)), wary, "run 1")


def test_a_key_serves_one_run_and_its_first_sites(sites):
    with pytest.raises(RunError, match="another run"):
        unseal(seal(KEY, sites["hospital-a"], certificates(sites)), sites["hospital-b"], "run 2")
    with pytest.raises(RunError, match="hospital-c was not in this run"):
        seal(KEY.model_copy(update={"sites": SITES[:2]}), sites["hospital-a"], certificates(sites))


def test_another_version_of_tenseal_is_named_before_a_key_is_made():
    versions = {"a": bfv.VERSION, "b": "0.3.1"}
    shown = SimpleNamespace(
        by_site={site: CertificateResponse(certificate="", tenseal=own) for site, own in versions.items()}
    )
    with pytest.raises(RunError, match=r"and b has 0\.3\.1\. Run"):
        agree_on_key(SimpleNamespace(broadcast_step_and_wait=lambda *_, **__: shown), list(versions), 2)
