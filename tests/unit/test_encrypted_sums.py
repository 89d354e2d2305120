import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nvflare.apis.dxo import DXO, DataKind
from nvflare.apis.fl_context import FLContext

from fedscan.aggregation import bfv
from fedscan.aggregation.codec import EncodingParams, decode, encode, peaks
from fedscan.config.study import MAX_SITES, Study
from fedscan.errors import RunError
from fedscan.federation.aggregator import SumAggregator
from fedscan.federation.client.admission import check_received
from fedscan.federation.filters import RECEIVED, WAS_DECRYPTED, Decrypt, Received
from fedscan.federation.messages import Refusal
from fedscan.federation.payload import Payload
from fedscan.federation.steps import ExpectedAggregate

KEY = bfv.generate_key()
FULL = 2**22 - 1


def encrypted_sum(vectors):
    total = bfv.EncryptedVector(bfv.encrypt(KEY, vectors[0]))
    for vector in vectors[1:]:
        total += bfv.EncryptedVector(bfv.encrypt(KEY, vector))
    return total


@given(st.integers(1, 4), st.sampled_from([1, 2, 7, 16_382, 16_383, 16_384, 40_001]), st.integers(0, 99))
def test_sums_are_exact(sites, length, seed):
    vectors = np.random.default_rng(seed).integers(
        -(FULL // sites), FULL // sites, (sites, length), np.int32, endpoint=True
    )
    opened = bfv.decrypt(KEY, encrypted_sum(vectors).tobytes())
    assert np.array_equal(opened[:length], vectors.sum(axis=0)) and not opened[length:].any()


def test_the_noise_budget_holds_the_largest_federation_and_no_more():
    vector = np.array([1, -1, -1, 1, 0], np.int32) * (FULL // MAX_SITES)
    total = encrypted_sum([vector] * MAX_SITES)
    assert np.array_equal(bfv.decrypt(KEY, total.tobytes())[:5], vector * MAX_SITES)
    with pytest.raises(RunError, match="129 sites"):
        total += encrypted_sum([vector])


def test_bytes_a_value():
    vector = np.random.default_rng(0).integers(-1000, 1000, 10**6, np.int32)
    assert len(bfv.encrypt(KEY, vector)) < 4.1e6
    assert len(encrypted_sum([vector]).tobytes()) < 8.2e6


def test_a_wrong_key_is_an_error():
    with pytest.raises(RunError, match="another key"):
        bfv.decrypt(bfv.generate_key(), bfv.encrypt(KEY, np.arange(9, dtype=np.int32)))


def opens_wrongly(ciphertext, vector, byte, bit):
    damaged = bytearray(ciphertext)
    damaged[byte] ^= 1 << bit
    try:
        return not np.array_equal(bfv.decrypt(KEY, bytes(damaged))[: len(vector)], vector)  # The lowest bits are noise.
    except RunError:
        return False


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_a_flipped_bit_never_changes_the_answer_silently(place, bit):
    vector = np.arange(20_000, dtype=np.int32)
    whole = encrypted_sum([vector]).tobytes()
    assert not opens_wrongly(whole, vector, int(place * len(whole)), bit)


def test_damage_that_the_key_spreads_over_many_high_bits_is_noticed():
    vector = np.arange(20_000, dtype=np.int32)
    for _ in range(8):
        whole = encrypted_sum([vector]).tobytes()
        assert not any(opens_wrongly(whole, vector, -byte, bit) for byte in range(1, 25) for bit in range(8))


def test_cut_or_reordered_ciphertexts_are_errors():
    whole = bfv.encrypt(KEY, np.arange(40_000, dtype=np.int32))
    first, second, third = map(bytes, bfv._blocks(whole))
    for damaged in (b"", whole[:-9], first + second, first + third + second):
        with pytest.raises(RunError, match="damaged"):
            bfv.decrypt(KEY, damaged)


def update(site, value, *, shape=(40, 40), encrypted=True):
    terms = EncodingParams(sites="abc", weight_unit=6, last_peaks=peaks({"w": np.ones(1)}))
    layout, vectors = encode({"w": np.full(shape, value, np.float32)}, terms, site=site, weight="abc".index(site) + 1)
    data = [bfv.encrypt(KEY, vector) if encrypted else vector.tobytes() for vector in vectors]
    return Payload(layout, data, encrypted).attach()


def opened(payload):
    vectors = [bfv.decrypt(KEY, v) if payload.is_encrypted else np.frombuffer(v, np.int32) for v in payload.vectors]
    return decode(payload.layout, vectors).weights["w"]


def test_the_average_is_the_same_encrypted_or_not_in_any_order_when_a_value_outgrows_its_scale():
    averages = []
    for encrypted, order in ((True, "abc"), (True, "cba"), (False, "bca")):
        aggregator = SumAggregator(encrypted)
        for site in order:
            aggregator.add(site, update(site, {"a": 0.3, "b": 1e6, "c": -0.7}[site], encrypted=encrypted))
        averages.append(opened(aggregator.take()[0]))
    assert averages[0] == pytest.approx((0.3 + 2e6 - 2.1) / 6, rel=1e-6)
    assert all(np.array_equal(averages[0], other) for other in averages)


def test_bad_updates_never_enter_the_sum():
    aggregator = SumAggregator()
    aggregator.add("a", update("a", 9, shape=(3, 3)))
    cut = update("b", 1)
    cut["DXO"]["data"]["vectors"][0] = cut["DXO"]["data"]["vectors"][0][:-5]
    for bad, cause in ((cut, "damaged"), (update("b", 1, encrypted=False), "no encrypted update")):
        with pytest.raises(RunError, match=cause):
            aggregator.add("b", bad)
    aggregator.add("b", update("b", 1))
    aggregator.add("c", update("c", 0.5))
    with pytest.raises(RunError, match="second update"):
        aggregator.add("c", update("c", 0.5))
    total, sites = aggregator.take()
    assert sites == ["b", "c"] and opened(total) == pytest.approx(3.5 / 5, abs=1e-5)


@pytest.mark.parametrize(
    "clear", [DXO(DataKind.WEIGHTS, {"w": np.ones(3)}).to_shareable(), update("a", 1, encrypted=False)]
)
def test_a_site_refuses_clear_weights_where_encrypted_ones_are_due(clear):
    refused = Decrypt().process(clear, FLContext())
    assert refused.get_return_code() != "OK" and "clear weights" in Refusal.of(refused).problem and "DXO" not in refused


@pytest.mark.parametrize(
    ("was_decrypted", "purpose", "contributors", "cause"),
    [
        (False, "train 4", "abc", "clear weights"),
        (True, "train 3", "abc", "that was due"),
        (True, "train 4", "a", "sum of 1 sites"),
    ],
)
def test_a_site_uses_only_the_sum_that_is_due(was_decrypted, purpose, contributors, cause):
    fl_ctx = FLContext()
    fl_ctx.set_prop(WAS_DECRYPTED, was_decrypted, sticky=False)
    fl_ctx.set_prop(RECEIVED, Received(peaks={}, purpose=purpose, contributors=tuple(contributors)), sticky=False)
    with pytest.raises(RunError, match=cause):
        check_received(fl_ctx, Study(dataset="d"), ExpectedAggregate("train 4", 3))
