"""Encrypted sums of digit vectors: BFV, through TenSEAL's bindings to SEAL.

Only addition is needed, so digits go straight into polynomial coefficients, two to each, with no batching.
A fresh ciphertext is symmetric and half of it is a seed, which makes 4 bytes a digit. A sum makes 8.
"""

import operator
import os
import struct
import tempfile
from collections.abc import Iterator
from compression import zstd
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tenseal import sealapi

from fedscan.aggregation.codec import DIGIT_BITS
from fedscan.config.study import MAX_SITES
from fedscan.errors import RunError

VERSION = version("tenseal")  # Its releases reject each other's keys and ciphertexts.
_DEGREE = 8192
_CIPHER_BITS = 60  # SEAL allows 218 at this degree for 128-bit security, and checks it.
# A sum opens while its noise is below 2^(60-47-1) = 4096. A site adds at most 21.5, so MAX_SITES always fit.
_PLAIN_BITS = 47
_PLAIN_MASK = np.uint64(2**_PLAIN_BITS - 1)
_PRIME = 2**40 - 87  # MAX_SITES checksums below it fit one coefficient.
_FACTOR_BITS = 27  # A row's digits times their factors then fit 64 bits.
_HEADER = struct.Struct("<5sBHQ")  # SEAL's: magic and version, compression, reserved, size.
_DAMAGED = "a ciphertext is damaged, or was made under another key."


class _Channel:
    """The bindings save and load only through paths, so objects pass through a file that has no name."""

    def __init__(self) -> None:
        in_memory = hasattr(os, "memfd_create")
        self._file = os.fdopen(os.memfd_create("seal"), "r+b", 0) if in_memory else tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._path = f"/dev/fd/{self._file.fileno()}"

    def __del__(self) -> None:
        self._file.close()

    def dump(self, item: Any) -> bytes:
        self._file.seek(0)
        item.save(self._path)
        self._file.seek(0)
        return self._file.read()

    def load(self, item: Any, data: bytes | memoryview) -> Any:
        self._file.seek(0)
        self._file.write(data)
        self._file.truncate()
        self._file.seek(0)
        try:
            item.load(_context(), self._path)
        except RuntimeError, ValueError:
            raise RunError(_DAMAGED) from None
        return item


def generate_key() -> bytes:
    return _Channel().dump(sealapi.KeyGenerator(_context()).secret_key())


def encrypt(key: bytes, digits: NDArray[np.int32]) -> bytes:
    coefficients = np.zeros(-(-(len(digits) + 2) // (2 * _DEGREE)) * _DEGREE, np.int64)
    high, low = digits[1::2], digits[::2]
    coefficients[1 : 1 + len(high)] = high
    coefficients <<= DIGIT_BITS
    coefficients[1 : 1 + len(low)] += low
    coefficients[0] = _checksum(digits)
    residues = coefficients.view(np.uint64)
    residues &= _PLAIN_MASK
    channel, plain, prefix = _Channel(), sealapi.Plaintext(), _plaintext_prefix()
    encryptor = sealapi.Encryptor(_context(), channel.load(sealapi.SecretKey(), key))
    plaintexts = (channel.load(plain, prefix + block.tobytes()) for block in residues.reshape(-1, _DEGREE))
    return b"".join(channel.dump(encryptor.encrypt_symmetric(plaintext)) for plaintext in plaintexts)


def decrypt(key: bytes, ciphertext: bytes) -> NDArray[np.int32]:
    """The digits, padded with zeros."""
    channel, cipher, plain = _Channel(), sealapi.Ciphertext(), sealapi.Plaintext()
    decryptor = sealapi.Decryptor(_context(), channel.load(sealapi.SecretKey(), key))
    blocks = list(_blocks(ciphertext))
    residues = np.zeros((len(blocks), _DEGREE), np.uint64)
    skip = len(_plaintext_prefix()) - _HEADER.size
    for row, block in zip(residues, blocks, strict=True):
        decryptor.decrypt(channel.load(cipher, block), plain)
        saved = zstd.ZstdDecompressor().decompress(channel.dump(plain)[_HEADER.size :])
        row[: plain.coeff_count()] = np.frombuffer(saved, np.uint64, offset=skip)  # SEAL drops trailing zeros.
    digits = _unpair(residues.ravel()[1:].view(np.int64))
    if _checksum(digits) != int(residues[0, 0]) % _PRIME:  # BFV itself notices neither damage nor a wrong key.
        raise RunError(_DAMAGED)
    return digits


class EncryptedVector:
    """A vector that can be added to, and not read. It needs no key."""

    def __init__(self, ciphertext: bytes) -> None:
        channel = _Channel()
        self._blocks = [channel.load(sealapi.Ciphertext(), block) for block in _blocks(ciphertext)]
        self._addends = 1
        if any(block.size() != 2 or block.is_ntt_form() or block.is_transparent() for block in self._blocks):
            raise RunError(_DAMAGED)

    def __len__(self) -> int:
        return len(self._blocks)

    def __iadd__(self, other: EncryptedVector) -> EncryptedVector:
        refuse_beyond_noise_budget(self._addends + other._addends)
        evaluator = sealapi.Evaluator(_context())
        for ours, theirs in zip(self._blocks, other._blocks, strict=True):
            evaluator.add_inplace(ours, theirs)
        self._addends += other._addends
        return self

    def tobytes(self) -> bytes:
        return b"".join(map(_Channel().dump, self._blocks))


def refuse_beyond_noise_budget(sites: int) -> None:
    if sites > MAX_SITES:
        raise RunError(f"{sites} sites are more than the {MAX_SITES} that one encrypted sum can hold.")


@cache
def _context() -> Any:
    parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(_DEGREE)
    parameters.set_coeff_modulus(sealapi.CoeffModulus.Create(_DEGREE, [_CIPHER_BITS]))
    parameters.set_plain_modulus(sealapi.Modulus(2**_PLAIN_BITS))
    return sealapi.SEALContext(parameters, False, sealapi.SEC_LEVEL_TYPE.TC128)


@cache
def _plaintext_prefix() -> bytes:
    """What stands before the coefficients in an uncompressed plaintext of full length, learnt from SEAL itself."""
    saved = _Channel().dump(sealapi.Plaintext(f"1x^{_DEGREE - 1}"))
    body = zstd.ZstdDecompressor().decompress(saved[_HEADER.size :])
    return _HEADER.pack(_HEADER.unpack_from(saved)[0], 0, 0, _HEADER.size + len(body)) + body[: -8 * _DEGREE]


def _blocks(ciphertext: bytes) -> Iterator[memoryview]:
    rest = memoryview(ciphertext)
    while True:
        size = _HEADER.unpack_from(rest)[-1] if len(rest) >= _HEADER.size else 0
        if not _HEADER.size < size <= len(rest):
            raise RunError(_DAMAGED)
        yield rest[:size]
        if not (rest := rest[size:]):
            return


def _checksum(digits: NDArray[np.int32]) -> int:
    """Linear, so checksums add as the vectors do. Modulo a power of two, damage to high bits would often cancel."""
    rows = np.split(digits, range(_DEGREE, len(digits), _DEGREE))
    factors = np.random.PCG64(0).random_raw(_DEGREE + len(rows)).view(np.int64) % 2**_FACTOR_BITS + 1
    sums = (int(row @ factors[: len(row)]) for row in rows)
    return sum(map(operator.mul, sums, factors[_DEGREE:].tolist(), strict=True)) % _PRIME


def _unpair(coefficients: NDArray[np.int64]) -> NDArray[np.int32]:
    half, mask = 2 ** (DIGIT_BITS - 1), 2**DIGIT_BITS - 1
    coefficients += half + (half << DIGIT_BITS)  # Makes both digits positive, so that neither borrows.
    digits = np.empty((len(coefficients), 2), np.int32)
    digits[:, 0] = coefficients
    coefficients >>= DIGIT_BITS
    digits[:, 1] = coefficients
    digits &= mask
    digits -= half
    return digits.ravel()
