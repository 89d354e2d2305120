"""Encrypted sums beside NVFlare's own, in one process."""

import logging

import numpy as np
import tenseal
from nvflare.apis.fl_constant import ReservedKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_opt.he.model_decryptor import HEModelDecryptor
from nvflare.app_opt.he.model_encryptor import HEModelEncryptor
from nvflare.fuel.utils import fobs

from benchmarks.measure import Places, Rows, row, seconds
from fedscan.aggregation import bfv
from fedscan.aggregation.codec import EncodingParams, decode, encode, peaks
from fedscan.artifacts.weights import Weights
from fedscan.federation.aggregator import SumAggregator
from fedscan.federation.payload import Payload

_VALUES = 1_000_000


def beside_stock(_: Places) -> Rows:
    logging.disable(logging.WARNING)
    random = np.random.default_rng(0)
    context = tenseal.context(
        tenseal.SCHEME_TYPE.CKKS,
        8192,
        coeff_mod_bit_sizes=[60, 40, 40],
        encryption_type=tenseal.ENCRYPTION_TYPE.SYMMETRIC,
        n_threads=1,
    )
    context.generate_relin_keys()
    context.global_scale = 2**40

    packed = {"all": random.normal(0, 0.05, (1000, _VALUES // 1000)).astype(np.float32)}
    sizes: dict[str, tuple[int, int]] = {}
    ours = seconds(lambda: sizes.update(ours=_our_round(packed, "ab")), repeats=2)
    stock = seconds(lambda: sizes.update(stock=_stock_vector(packed["all"].ravel(), context)))
    yield row("Two sites encrypt, add and decrypt one vector of 1 M values", ours, stock, "stock CKKS parameters")
    for direction, parts, target in (("up", (0,), "7×"), ("down", (1,), ""), ("both ways", (0, 1), "7×")):
        ours_size, stock_size = (sum(sizes[side][part] for part in parts) / _VALUES for side in ("ours", "stock"))
        yield row(f"Bytes a value, {direction}", ours_size, stock_size, "stock CKKS parameters", target, unit="B")

    shapes = [(139, 144), (139,)] * 50
    model = {f"layer{index}": random.normal(0, 0.05, shape).astype(np.float32) for index, shape in enumerate(shapes)}
    ours, stock = seconds(lambda: _our_round(model, "abc"), repeats=2), seconds(lambda: _stock_round(model, context, 3))
    yield row("Three sites' filters and their sum, 1 M values in 100 tensors", ours, stock, "stock filters", "10×")


def _our_round(model: Weights, sites: str) -> tuple[int, int]:
    key, aggregator = bfv.generate_key(), SumAggregator()
    for site in sites:
        layout, vectors = encode(
            model, EncodingParams(sites=sites, weight_unit=len(sites), last_peaks=peaks(model)), site=site, weight=1
        )
        update = Payload(layout, [bfv.encrypt(key, vector) for vector in vectors], is_encrypted=True)
        aggregator.add(site, update.attach())
    total, _ = aggregator.take()
    for _ in sites:
        decode(total.layout, [bfv.decrypt(key, vector) for vector in total.vectors])
    return update.size, total.size


def _stock_vector(values: np.ndarray, context: tenseal.Context) -> tuple[int, int]:
    updates = [tenseal.ckks_vector(context, values).serialize() for _ in range(2)]
    first, second = (tenseal.ckks_vector_from(context, update) for update in updates)
    total = ((first + second) * 0.5).serialize()
    for _ in updates:
        np.array(tenseal.ckks_vector_from(context, total).decrypt())
    return len(updates[0]), len(total)


def _stock_round(model: Weights, context: tenseal.Context, sites: int) -> None:
    fl_ctx = FLContext()
    fl_ctx.put(ReservedKey.IDENTITY_NAME, "site", private=True, sticky=False)
    encryptor, decryptor = HEModelEncryptor(weigh_by_local_iter=False), HEModelDecryptor()
    encryptor.tenseal_context = decryptor.tenseal_context = context
    encryptor.aggregation_weight, encryptor.encrypt_layers = 1.0, list(model)
    total: dict[str, tenseal.CKKSVector] = {}
    for _ in range(sites):
        encrypted, which = encryptor.encryption({name: tensor.copy() for name, tensor in model.items()}, fl_ctx)
        for name, vector in fobs.loads(fobs.dumps(encrypted)).items():
            total[name] = total[name] + vector if name in total else vector
    average = {name: vector * (1 / sites) for name, vector in total.items()}
    for _ in range(sites):
        decryptor.decryption(fobs.loads(fobs.dumps(average)), which, fl_ctx)
