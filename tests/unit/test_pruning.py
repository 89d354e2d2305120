import numpy as np
import pytest
import torch

from fedscan.config.study import load_study
from fedscan.tasks import build_task

LABELS = "labels=[benign, malignant]"
NETWORKS = {
    "unet": [],
    "unet2plus": [],
    "unet3plus": [],
    "unet-resnet18": [],
    "unet-convnext": [],
    "unet-dinov2": [],
    "resnet18": ["task=classification", LABELS, "model.stages=4"],
    "mobilenetv3_small_100": ["task=classification", LABELS],
    "test_vit": ["task=classification", LABELS],
    "small-cnn": ["task=classification", LABELS],
    "vgg11": ["task=classification", LABELS, "model.frozen=true", "model.head=mlp"],
    "yolov6-n": ["task=detection", LABELS, "model.backbone=resnet18"],
}


def pruning_task(name, *settings):
    common = [f"model.name={name}", "image_size=32", "precision=fp32", "pruning={keep: 0.5, blocks: 0.3}"]
    return build_task(load_study("demo", [*common, *NETWORKS[name], *settings])).eval()


def size_of(weights):
    return sum(tensor.size for tensor in weights.values())


@pytest.mark.parametrize("name", NETWORKS)
def test_pruning_halves_what_is_sent_and_the_weights_alone_rebuild_the_network(name):
    task, images = pruning_task(name), torch.rand(2, 1, 32, 32)
    before, frozen = size_of(task.update()), size_of(task.weights()) - size_of(task.update())
    task.prune(task.study.pruning)
    assert 0.3 * before < size_of(task.update()) < 0.505 * before
    assert size_of(task.weights()) - size_of(task.update()) == frozen
    rebuilt = pruning_task(name)
    rebuilt.load_weights(task.weights())
    torch.testing.assert_close(rebuilt.eval()(images), task.eval()(images))


def test_the_shape_follows_from_the_study_and_the_channels_from_shared_weights():
    first, other_norms, other_weights = (pruning_task("unet", "strategy=fedbn", f"seed={seed}") for seed in (0, 0, 1))
    other_norms.load_weights(
        {
            name: norm + 1 + np.random.default_rng(0).random(norm.shape).astype(norm.dtype)
            for name, norm in first.local_weights().items()
            if norm.ndim
        },
        partial=True,
    )
    for task in (first, other_norms, other_weights):
        task.prune(task.study.pruning)
    ours = first.weights()
    assert {name: w.shape for name, w in other_weights.weights().items()} == {name: w.shape for name, w in ours.items()}
    assert all(np.array_equal(w, ours[name]) for name, w in other_norms.weights().items() if w.ndim == 4)


def test_the_channels_that_do_nothing_are_the_ones_removed():
    task, images = pruning_task("small-cnn", "pruning.keep=0.9"), torch.rand(4, 1, 32, 32)
    with torch.no_grad():
        first, second, dense, last = (layer for layer in task.modules() if hasattr(layer, "weight"))
        for layer, reader, cells in ((first, second, 1), (second, dense, 49), (dense, last, 1)):
            layer.weight[::2], layer.bias[::2] = 0, 0
            reader.weight[:, torch.arange(reader.weight.shape[1]) // cells % 2 == 0] = 0
    before = task(images)
    task.prune(task.study.pruning)
    assert len(first.weight) < 16
    torch.testing.assert_close(task.eval()(images), before)
