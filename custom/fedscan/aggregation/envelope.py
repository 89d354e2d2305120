"""Carries a run's key from the site that made it to the others, through a server that cannot read it."""

import base64
from collections.abc import Mapping

from cryptography.exceptions import InvalidSignature
from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from pydantic import BaseModel, ConfigDict

from fedscan.aggregation.identity import Identity
from fedscan.errors import RunError

_OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), b"fedscan run key")
_PSS = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class RunKey(_Record):
    """Never leaves a site except in an envelope."""

    purpose: str  # The run and the study. A key serves nothing else.
    sites: tuple[str, ...]
    secret: bytes


class Envelope(_Record):
    maker: str
    certificates: dict[str, str]
    wrapped: dict[str, str]  # For each site, the key to `sealed`, under that site's certificate.
    sealed: bytes
    signature: bytes = b""

    def signed_part(self) -> bytes:
        return b"fedscan run key\n" + self.model_dump_json(exclude={"signature"}).encode()


def seal(key: RunKey, maker: Identity, certificates: Mapping[str, str]) -> Envelope:
    if strangers := sorted(set(certificates) - set(key.sites)):
        raise RunError(f"{strangers[0]} was not in this run when its key was made. Start a new run.")
    wrapper = Fernet.generate_key()
    wrapped = {
        site: base64.b64encode(maker.public_key_of(site, pem).encrypt(wrapper, _OAEP)).decode()
        for site, pem in certificates.items()
    }
    sealed = Fernet(wrapper).encrypt(key.model_dump_json().encode())
    envelope = Envelope(maker=maker.name, certificates=dict(certificates), wrapped=wrapped, sealed=sealed)
    return envelope.model_copy(
        update={"signature": maker.private_key.sign(envelope.signed_part(), _PSS, hashes.SHA256())}
    )


def unseal(envelope: Envelope, reader: Identity, purpose: str) -> RunKey:
    """Refuses a key that no site of the project signed, or that was also sealed to anyone but its sites."""
    public_keys = {site: reader.public_key_of(site, pem) for site, pem in envelope.certificates.items()}
    try:
        public_keys[envelope.maker].verify(envelope.signature, envelope.signed_part(), _PSS, hashes.SHA256())
    except KeyError, InvalidSignature:
        raise RunError("the run's key was not signed by a site of this project.") from None
    try:
        wrapper = reader.private_key.decrypt(base64.b64decode(envelope.wrapped[reader.name]), _OAEP)
        key = RunKey.model_validate_json(Fernet(wrapper).decrypt(envelope.sealed))
    except KeyError, ValueError, InvalidToken:
        raise RunError("the run's key was not sealed to this site's certificate.") from None
    if key.purpose != purpose:
        raise RunError("the key that it was given belongs to another run or study.")
    return key
