"""A linear layer evaluated on encrypted features: CKKS, through TenSEAL. Only the requester's key opens the result."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tenseal
from numpy.typing import NDArray

from fedscan.errors import ModelError

_DEGREE, _PRIME_BITS, _SCALE = 8192, [60, 40, 60], 2**40  # One multiplication, at SEAL's 128-bit security.
MOST_FEATURES = _DEGREE // 2


def encrypt_features(features: NDArray[Any]) -> tuple[bytes, bytes, list[bytes]]:
    """A fresh secret key, the public keys that evaluation needs, and each row's ciphertext."""
    if features.shape[1] > MOST_FEATURES:
        raise ModelError(f"The backbone gives {features.shape[1]} features, and a request holds {MOST_FEATURES}.")
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, _DEGREE, coeff_mod_bit_sizes=_PRIME_BITS)
    context.global_scale = _SCALE
    secret = context.serialize(save_secret_key=True, save_relin_keys=False)
    context.generate_galois_keys()
    rows = [tenseal.ckks_vector(context, row).serialize() for row in features.tolist()]
    return secret, context.serialize(save_secret_key=False, save_relin_keys=False), rows


def evaluate(public: bytes, rows: Iterable[bytes], weight: NDArray[Any], bias: NDArray[Any]) -> list[bytes]:
    """A ciphertext for each row's each class."""
    context = tenseal.context_from(public)
    vectors = (tenseal.ckks_vector_from(context, row) for row in rows)
    classes = list(zip(weight.tolist(), bias.tolist(), strict=True))
    return [(vector.dot(weights) + shift).serialize() for vector in vectors for weights, shift in classes]


def decrypt_scores(secret: bytes, scores: Sequence[bytes]) -> NDArray[np.float64]:
    context = tenseal.context_from(secret)
    return np.array([tenseal.ckks_vector_from(context, score).decrypt()[0] for score in scores])
