"""How the sites agree on a run's key. One makes it, signs it and seals it to the rest. The server only relays."""

from collections.abc import Sequence

from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from pydantic import ValidationError

from fedscan.aggregation import bfv
from fedscan.aggregation.envelope import Envelope, RunKey, seal, unseal
from fedscan.aggregation.identity import Identity, throwaway_pem
from fedscan.config.document import is_edge
from fedscan.errors import RunError
from fedscan.federation.answering import DiscreetExecutor
from fedscan.federation.asking import Asker, AskingController
from fedscan.federation.kit import identity_in
from fedscan.federation.messages import Order, Reply
from fedscan.federation.place import Place
from fedscan.files import write_atomically

_KEY_FILE = "run.key"


def agree_on_key(controller: Asker, sites: Sequence[str], quorum: int) -> dict[str, str]:
    """Gives the sites that are left without the key, and why. A resumed run keeps the key that it has."""
    shown = controller.ask("show_certificate", Order(), sites, quorum=quorum)
    maker = max(shown.replies, key=lambda site: shown.replies[site].has_key)
    order = Order(certificates={site: reply.certificate for site, reply in shown.replies.items()})
    envelope = controller.ask("seal_key", order, [maker], quorum=1).replies[maker].envelope
    return (
        shown.absent | controller.ask("take_key", Order(envelope=envelope), list(shown.replies), quorum=quorum).absent
    )


class KeyAgreement(AskingController):
    """For someone's own job: put it before the workflow that trains."""

    def lead(self, fl_ctx: FLContext) -> None:
        sites = self.connected_sites()
        agree_on_key(self, sites, quorum=len(sites))


class KeyKeeper(DiscreetExecutor):
    def answer(self, step: str, message: Shareable, place: Place, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        order, identity = Order.of(message), _identity(place)
        for edge in filter(is_edge, (place.name, *order.certificates)):
            raise RunError(f"{edge} is an edge, and no edge may hold a key.")
        held = stored_key(place) if (place.run_state / _KEY_FILE).exists() else None
        if step == "show_certificate":
            return Reply(certificate=identity.certificate, has_key=held is not None).attach()
        if step == "seal_key":
            bfv.refuse_beyond_noise_budget(len(order.certificates))
            key = held or RunKey(purpose=_purpose(place), sites=tuple(order.certificates), secret=bfv.generate_key())
            return Reply(envelope=seal(key, identity, order.certificates).model_dump_json()).attach()
        try:
            key = unseal(Envelope.model_validate_json(order.envelope), identity, _purpose(place))
        except ValidationError:
            raise RunError("the run's key was not signed by a site of this project.") from None
        for edge in filter(is_edge, key.sites):
            raise RunError(f"the run's key was also sealed to {edge}, and no edge may hold a key.")
        if held not in (None, key):
            raise RunError("it already holds another key for this run. Start a new run.")
        write_atomically(place.run_state / _KEY_FILE, key.model_dump_json(), private=True)
        return Reply().attach()


def stored_key(place: Place) -> RunKey:
    try:
        key = RunKey.model_validate_json((place.run_state / _KEY_FILE).read_bytes())
    except FileNotFoundError:
        raise RunError("it holds no key for this run. Key agreement must come first.") from None
    except ValidationError:
        raise RunError(
            f"its {_KEY_FILE} is damaged. Delete that file and resume: another site will send the key."
        ) from None
    if key.purpose != _purpose(place):
        raise RunError("the key that it holds for this run was made for another study. Start a new run.")
    if removed := sorted(set(key.sites) & set(place.policy.removed_sites)):
        raise RunError(f"this run's key is also held by {removed[0]}, which has been removed. Start a new run.")
    return key


def _purpose(place: Place) -> str:
    return f"{place.run} {place.job.study.fingerprint}" if place.has_study else place.run


def _identity(place: Place) -> Identity:
    if not place.is_simulated:
        return identity_in(place.kit, place.name, place.policy.removed_sites)
    if not (path := place.run_state / "throwaway.pem").exists():
        write_atomically(path, throwaway_pem(place.name), private=True)
    return Identity.from_pem(place.name, path.read_bytes())
