import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedscan.aggregation.codec import DIGIT_BITS, EncodingParams, decode, encode, peaks, weight_unit
from fedscan.errors import RunError


def model(random, size=1.0):
    return {
        "conv.weight": (size * random.normal(0, 0.05, (8, 4, 3, 3))).astype(np.float32),
        "conv.bias": random.normal(0, 1e-6, 8).astype(np.float32),
        "norm.running_var": random.lognormal(0, 5, 8).astype(np.float32),
        "norm.num_batches_tracked": np.array(random.integers(10**6)),
        "table": np.arange(12, dtype=np.int32).reshape(3, 4) * 10**6,
        "flags": np.array([True, False]),
    }


def updates_of(models, cases, reference):
    sites = [f"site-{index}" for index in range(len(models))]
    terms = EncodingParams(sites=sites, weight_unit=weight_unit(cases), last_peaks=peaks(reference))
    return [encode(m, terms, site=site, weight=n) for m, site, n in zip(models, sites, cases, strict=True)]


def add(updates):
    depth = max(len(vectors) for _, vectors in updates)
    sums = [sum(vectors[level] for _, vectors in updates if level < len(vectors)) for level in range(depth)]
    assert max(np.abs(total).max() for total in sums) < 2 ** (DIGIT_BITS - 1)
    return decode(updates[0][0], sums)


def assert_is_mean(average, models, cases):
    for name, tensor in average.weights.items():
        expected = np.average([m[name].astype(float) for m in models], axis=0, weights=cases)
        assert (tensor.dtype, tensor.shape) == (models[0][name].dtype, models[0][name].shape)
        assert np.abs(tensor - expected).max() <= (1e-4 * np.abs(expected).max() if tensor.dtype.kind == "f" else 0.501)


@given(st.lists(st.integers(1, 50_000), min_size=1, max_size=12), st.integers(0, 99), st.integers(0, 12))
def test_sum_is_the_weighted_mean_however_far_one_site_outgrows_the_scale(cases, seed, growth):
    random = np.random.default_rng(seed)
    models = [model(random, 10.0**growth), *(model(random) for _ in cases[1:])]
    assert_is_mean(add(updates_of(models, cases, reference=model(random))), models, cases)


@pytest.mark.parametrize("cases", [[100] * 128, [10**6] + [3] * 127])
def test_the_largest_federation_keeps_its_precision(cases):
    models = [model(np.random.default_rng(0))] * len(cases)  # Equal models make the rounding errors add up.
    assert_is_mean(add(updates_of(models, cases, reference=models[0])), models, cases)


def test_absent_sites_are_reweighted():
    models, cases = [model(np.random.default_rng(seed)) for seed in range(3)], [500, 20, 70]
    average = add(updates_of(models, cases, models[0])[1:])
    assert (average.contributors, average.total_weight) == (("site-1", "site-2"), 90)
    assert_is_mean(average, models[1:], cases[1:])


def test_a_matrix_that_started_at_zero_keeps_its_precision():
    models = [model(np.random.default_rng(seed), size=1e-5) for seed in range(2)]
    assert_is_mean(add(updates_of(models, [3, 4], model(np.random.default_rng(), size=0))), models, [3, 4])


def test_an_ordinary_update_takes_one_vector():
    models = [model(np.random.default_rng(seed)) | {"table": np.zeros(1, int)} for seed in range(3)]
    models = [{name: tensor for name, tensor in m.items() if name.startswith("conv")} for m in models]
    assert [len(vectors) for _, vectors in updates_of(models, [450, 140, 390], models[0])] == [1, 1, 1]


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "not finite"), (-np.inf, "not finite"), (3e38, "grown")])
def test_a_diverged_update_is_refused(value, cause):
    good, bad = model(np.random.default_rng(0)), model(np.random.default_rng(0))
    bad["conv.weight"][0, 0, 0, 0] = value
    with pytest.raises(RunError, match=cause):
        updates_of([bad], [1], good)


def test_an_update_added_twice_or_on_another_scale_is_noticed():
    random = np.random.default_rng(0)
    models = [model(random), model(random)]
    first, _ = updates_of(models, [1, 1], models[0])
    _, rescaled = updates_of(models, [1, 1], model(random, size=16))
    for updates in ([first, first], [first, rescaled]):
        with pytest.raises(RunError, match="twice, or mixes"):
            add(updates)
