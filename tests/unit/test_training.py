import numpy as np
import pytest
import torch
from torchvision.ops import generalized_box_iou

from fedscan.config.preprocessing import Preprocessing, Resize
from fedscan.config.study import load_study
from fedscan.data.regions import lesion_boxes
from fedscan.errors import RunError
from fedscan.strategies import strategy_of
from fedscan.tasks.base import learning_rate_factor
from fedscan.tasks.dataset import CaseDataset
from fedscan.tasks.detection.losses import giou, siou
from fedscan.tasks.hardware import use_gpus
from fedscan.transforms.augmentation import AugmentBatch
from tests.in_process import local_trainer

GREY = Preprocessing(size=Resize(shape=(64, 64)))


@pytest.fixture
def new_learner(tiny_study, hospitals):
    def make(*settings):
        return local_trainer(load_study(tiny_study, settings), hospitals["c"], "c")

    return make


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_the_optimiser_and_schedule_carry_through_a_restart(new_learner, optimizer):
    unbroken, restarted, forgetful = (new_learner(f"optimizer.name={optimizer}", "rounds=4") for _ in range(3))
    unbroken.train_round(1)
    restarted.restore_optimizer(unbroken.optimizer_state())
    for learner in (restarted, forgetful):
        learner.task.load_weights(unbroken.task.weights())
    heads = []
    for learner in (unbroken, restarted, forgetful):
        learner.train_round(2)
        heads.append(learner.task.weights()["head.weight"])
    assert np.array_equal(heads[0], heads[1]) and not np.array_equal(heads[0], heads[2])
    assert restarted.task.optimizer.param_groups[1]["lr"] / 0.004 == pytest.approx(learning_rate_factor(0.5), rel=0.05)


def test_fedprox_adds_the_gradient_of_its_penalty(new_learner):
    task = new_learner("strategy=fedprox", "proximal_mu=0.3").task
    (term,) = strategy_of(task.study).callbacks(task.study)
    term.on_train_start(None, task)
    for parameter in task.parameters():
        parameter.data += torch.randn_like(parameter)
        parameter.grad = torch.zeros_like(parameter)
    penalty = 0.3 / 2 * sum((p - a).square().sum() for p, a in zip(task.parameters(), term.anchor, strict=True))
    expected = torch.autograd.grad(penalty, list(task.parameters()))
    term.on_before_optimizer_step(None, task, None)
    torch.testing.assert_close([parameter.grad for parameter in task.parameters()], list(expected))


def test_batch_norm_is_found_by_type_whatever_its_name(new_learner):
    task = new_learner("model.name=unet-resnet18").task
    names = set(task.batch_norm_names())
    assert {"encoder.model.layer2.0.downsample.1.weight", "decoder.blocks.0.conv1.1.running_var"} <= names
    assert len(names) == 5 * sum(isinstance(layer, torch.nn.BatchNorm2d) for layer in task.modules())


def test_the_presence_head_learns(new_learner):
    learner = new_learner("model.name=unet-convnext", "optimizer.learning_rate=0.0003", "optimizer.weight_decay=0")
    before = learner.task.weights()
    assert np.isfinite(learner.train(1, (0, 1), epochs=1))
    assert not np.array_equal(before["presence.1.weight"], learner.task.weights()["presence.1.weight"])


@pytest.mark.parametrize("recipe", ["standard", "strong", "perspective"])
def test_masks_move_with_their_images(recipe):
    torch.manual_seed(0)
    masks = torch.zeros(16, 1, 64, 64)
    masks[..., 20:36, 14:30] = 1
    images, moved, _ = AugmentBatch(GREY, recipe)(masks.clone(), masks)
    assert len({float(mask.sum()) for mask in moved}) >= (6 if recipe == "standard" else 16)
    assert all(np.corrcoef(image.ravel(), mask.ravel())[0, 1] > 0.97 for image, mask in zip(images, moved, strict=True))


@pytest.mark.parametrize("recipe", ["standard", "strong", "any-way-up"])
def test_boxes_move_with_their_lesions(recipe):
    torch.manual_seed(0)
    rows, columns = torch.meshgrid(torch.arange(200), torch.arange(200), indexing="ij")
    masks = (((columns - 90) / 40) ** 2 + ((rows - 110) / 20) ** 2 < 1).float().expand(16, 1, -1, -1)
    augmented = AugmentBatch(GREY, recipe)(masks, masks)
    boxes = augmented.boxes(torch.tensor([[[50.5, 90.5, 130.5, 130.5], [0] * 4]]).expand(16, -1, -1) / 200)
    drawn = [lesion_boxes(mask[0].numpy() > 0.5)[0] for mask in augmented.masks]
    assert np.abs(200 * boxes[:, 0].numpy() - drawn).max() < 2 and not boxes[:, 1].any()


def test_box_losses_match_torchvision_and_the_definition():
    found, truth = torch.tensor([[0.0, 0, 2, 2], [0, 0, 4, 2]]), torch.tensor([[1.0, 1, 3, 3], [0, 0, 4, 2]])
    torch.testing.assert_close(giou(found, truth), generalized_box_iou(found, truth).diagonal())
    assert siou(found, truth).tolist() == pytest.approx([1 / 7 - (1 - np.exp(-1 / 9)), 1], abs=1e-6)


def test_asking_for_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(RunError, match="lists GPU 64"):
        use_gpus([64])


def test_a_batch_shared_over_devices_gives_the_gradient_of_the_whole(new_learner, monkeypatch):
    task, gradients = new_learner("precision=fp32").task.eval(), []
    images = torch.rand(7, 1, 32, 32)
    for devices in (None, [torch.device("cpu")] * 3):
        monkeypatch.setattr("fedscan.tasks.hardware._allowed_gpus", devices)
        gradients.append(torch.autograd.grad(task.run_network(images).square().mean(), list(task.parameters())))
    torch.testing.assert_close(*gradients)


def test_resamplings_follow_from_the_pixels_and_the_sites_secret_and_not_from_the_number_of_cases(new_learner):
    learner = new_learner("task=classification", "labels=[normal, benign, malignant]", "model.name=small-cnn")
    items = list({entry.item.case.group: entry for entry in learner.data.train_set.entries}.values())
    answers = {"truth": np.arange(6) % 3, "probabilities": np.eye(3)[np.arange(6) % 3]}

    def draws(items, secret=b""):
        return (
            learner.task.predictions(answers, CaseDataset(items, secret=secret)).counts()["draws/confusion"].tobytes()
        )

    assert draws(items[:6]) == draws(items[:6])
    assert len({draws(items[:6]), draws(items[6:12]), draws(items[:6], b"secret")}) == 3
