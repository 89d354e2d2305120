"""A site's part in agreeing on a run's key, and its copy of that key."""

from collections.abc import Iterable

from pydantic import ValidationError

from fedscan.aggregation import bfv
from fedscan.aggregation.envelope import Envelope, RunKey, seal, unseal
from fedscan.aggregation.identity import Identity, throwaway_pem
from fedscan.config.document import is_edge
from fedscan.errors import RunError
from fedscan.federation.context import SiteContext
from fedscan.federation.kit import identity_in
from fedscan.federation.messages import (
    CertificateResponse,
    Request,
    Response,
    SealKeyRequest,
    SealKeyResponse,
    TakeKeyRequest,
)
from fedscan.files import write_atomically

_KEY_FILE = "run.key"


def show_certificate(context: SiteContext, _: Request) -> CertificateResponse:
    identity, held = _credentials(context)
    return CertificateResponse(certificate=identity.certificate, tenseal=bfv.VERSION, has_key=held is not None)


def seal_key(context: SiteContext, request: SealKeyRequest) -> SealKeyResponse:
    identity, held = _credentials(context, request.certificates)
    bfv.refuse_beyond_noise_budget(len(request.certificates))
    key = held or RunKey(purpose=_purpose(context), sites=tuple(request.certificates), secret=bfv.generate_key())
    return SealKeyResponse(envelope=seal(key, identity, request.certificates).model_dump_json())


def take_key(context: SiteContext, request: TakeKeyRequest) -> Response:
    identity, held = _credentials(context)
    try:
        key = unseal(Envelope.model_validate_json(request.envelope), identity, _purpose(context))
    except ValidationError:
        raise RunError("the run's key was not signed by a site of this project.") from None
    if edge := next(filter(is_edge, key.sites), None):
        raise RunError(f"the run's key was also sealed to {edge}, and no edge may hold a key.")
    if held not in (None, key):
        raise RunError("it already holds another key for this run. Start a new run.")
    write_atomically(context.paths.run_state / _KEY_FILE, key.model_dump_json(), private=True)
    return Response()


def stored_key(context: SiteContext) -> RunKey:
    try:
        key = RunKey.model_validate_json((context.paths.run_state / _KEY_FILE).read_bytes())
    except FileNotFoundError:
        raise RunError("it holds no key for this run. Key agreement must come first.") from None
    except ValidationError:
        raise RunError(
            f"its {_KEY_FILE} is damaged. Delete that file and resume: another site will send the key."
        ) from None
    if key.purpose != _purpose(context):
        raise RunError("the key that it holds for this run was made for another study. Start a new run.")
    if removed := sorted(set(key.sites) & set(context.policy.removed_sites)):
        raise RunError(f"this run's key is also held by {removed[0]}, which has been removed. Start a new run.")
    return key


def _credentials(context: SiteContext, recipients: Iterable[str] = ()) -> tuple[Identity, RunKey | None]:
    """The site's identity, and the key if it already holds one."""
    identity = _identity(context)
    if edge := next(filter(is_edge, (context.name, *recipients)), None):
        raise RunError(f"{edge} is an edge, and no edge may hold a key.")
    return identity, stored_key(context) if (context.paths.run_state / _KEY_FILE).exists() else None


def _purpose(context: SiteContext) -> str:
    return f"{context.run} {context.job.study.fingerprint}" if context.has_study else context.run


def _identity(context: SiteContext) -> Identity:
    if not context.is_simulated:
        return identity_in(context.kit, context.name, context.policy.removed_sites)
    if not (path := context.paths.run_state / "throwaway.pem").exists():
        write_atomically(path, throwaway_pem(context.name), private=True)
    return Identity.from_pem(context.name, path.read_bytes())
