"""Who a site is: its certificate and private key, and which other certificates it believes."""

import datetime
from dataclasses import dataclass
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import NameOID

from fedscan.errors import RunError


@dataclass(frozen=True, slots=True, kw_only=True)
class Identity:
    name: str
    certificate: str
    private_key: rsa.RSAPrivateKey
    root: x509.Certificate | None  # None only in simulation, where no authority exists.
    outsiders: frozenset[str] = frozenset()  # The server and removed sites, whose certificates the root also signed.

    @classmethod
    def from_pem(
        cls, name: str, pem: bytes, *, root: bytes | None = None, outsiders: frozenset[str] = frozenset()
    ) -> Self:
        """`pem` holds the certificate and the private key."""
        # The key is the site's own, and checking it costs 50 ms.
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
        if not isinstance(key, rsa.RSAPrivateKey):
            raise RunError("its kit's key is not an RSA key. Make the kit with 'fedscan provision'.")
        certificate = x509.load_pem_x509_certificate(pem).public_bytes(serialization.Encoding.PEM).decode()
        authority = x509.load_pem_x509_certificate(root) if root else None
        return cls(name=name, certificate=certificate, private_key=key, root=authority, outsiders=outsiders)

    def public_key_of(self, site: str, pem: str) -> rsa.RSAPublicKey:
        """The key in a certificate, once it is proved to be that of the named site of this project."""
        try:
            certificate = x509.load_pem_x509_certificate(pem.encode())
            certificate.verify_directly_issued_by(self.root or certificate)
        except ValueError, TypeError, InvalidSignature:
            raise RunError(f"the certificate given for {site} was not issued by this project.") from None
        names = [name.value for name in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)]
        is_admin = bool(certificate.subject.get_attributes_for_oid(NameOID.UNSTRUCTURED_NAME))  # NVFlare's role field.
        key = certificate.public_key()
        if names != [site] or is_admin or site in self.outsiders or certificate == self.root:
            raise RunError(f"the certificate given for {site} is not that of a current site of this project.")
        if not certificate.not_valid_before_utc <= _now() <= certificate.not_valid_after_utc:
            raise RunError(f"the certificate of {site} is out of date. Renew it with 'fedscan provision --renew'.")
        if not isinstance(key, rsa.RSAPublicKey):
            raise RunError(f"the certificate of {site} holds no RSA key.")
        return key


def throwaway_pem(name: str) -> bytes:
    """A self-signed certificate and its key, for a simulated site."""
    key = rsa.generate_private_key(65537, 2048)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(
        issuer_name=subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.datetime(2000, 1, 1),
        not_valid_after=datetime.datetime(9999, 1, 1),
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem) + private


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
