"""The server's part in agreeing on a run's key: it relays certificates and an envelope that it cannot open."""

from collections.abc import Sequence

from fedscan.aggregation import bfv
from fedscan.errors import RunError
from fedscan.federation import steps
from fedscan.federation.messages import Request, SealKeyRequest, TakeKeyRequest
from fedscan.federation.server.broadcast import Broadcaster


def agree_on_key(broadcaster: Broadcaster, sites: Sequence[str], quorum: int) -> dict[str, str]:
    """Gives the sites that are left without the key, and why. A resumed run keeps the key that it has."""
    broadcast = broadcaster.broadcast_step_and_wait
    shown = broadcast(steps.SHOW_CERTIFICATE, Request(), sites, quorum=quorum)
    if others := [f"{site} has {own.tenseal}" for site, own in shown.by_site.items() if own.tenseal != bfv.VERSION]:
        raise RunError(
            f"The server has TenSEAL {bfv.VERSION}, and {', '.join(others)}. "
            f"Run 'pip install tenseal=={bfv.VERSION}' there."
        )
    maker = max(shown.by_site, key=lambda site: shown.by_site[site].has_key)
    certificates = {site: response.certificate for site, response in shown.by_site.items()}
    sealed = broadcast(steps.SEAL_KEY, SealKeyRequest(certificates=certificates), [maker], quorum=1).by_site[maker]
    taken = broadcast(steps.TAKE_KEY, TakeKeyRequest(envelope=sealed.envelope), list(shown.by_site), quorum=quorum)
    return shown.absent | taken.absent
