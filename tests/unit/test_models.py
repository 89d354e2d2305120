import pytest
import segmentation_models_pytorch as smp
import torch

from fedscan.config.study import Study
from fedscan.errors import ModelError, StudyError
from fedscan.models import build_network
from fedscan.models._repvgg import fuse_units
from fedscan.tasks import task_kind


def network_of(task="segmentation", classes=2, *, start=False, colour=False, **model):
    labels = tuple(map(str, range(classes))) if task != "segmentation" else ()
    return network_for(Study(dataset="d", task=task, labels=labels, colour=colour, image_size=64, model=model), start)


def network_for(study, start=False):
    kind = task_kind(study.task)
    return build_network(kind.model_card(study, kind.plan(study, {})).network, start=start)


def size_of(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("name", "width", "millions"),
    [
        *[("unet", 64, 39.396), ("unet", 32, 9.853), ("unet2plus", 64, 47.176), ("unet2plus", 32, 11.799)],
        *[("unet3plus", 64, 26.972), ("unet3plus", 32, 6.749)],
    ],
)
def test_sizes_are_paper_1s(name, width, millions):
    with torch.device("meta"):
        count = size_of(network_of(name=name, width=width))
    two_more_input_channels = 2 * 9 * width  # The paper repeats its grey images three times.
    assert count + two_more_input_channels == pytest.approx(millions * 1e6, abs=1000)


def assert_same_function(network, reference, images):
    outputs = [function(images) for function in (network, reference)]
    torch.testing.assert_close(*outputs, rtol=1e-8, atol=1e-9)
    gradients = [torch.autograd.grad(output.square().sum(), list(network.parameters())) for output in outputs]
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(("width", "shape"), [(8, (64, 96)), (2, (128, 32))])
def test_fast_unet3plus_is_the_textbook_function(width, shape):
    torch.manual_seed(0)
    network = network_of(name="unet3plus", width=width).double().to(memory_format=torch.channels_last)
    assert_same_function(network, network.plainly, torch.randn(2, 1, *shape).double())


def test_unet_resnet18_is_the_librarys_function():
    torch.manual_seed(0)
    network = network_of(name="unet-resnet18").double()
    reference = smp.Unet("tu-resnet18", encoder_weights=None, in_channels=1)
    assert list(reference.state_dict()) == list(network.state_dict())
    weights = dict(network.named_parameters())
    reference.double()
    assert_same_function(
        network, lambda x: torch.func.functional_call(reference, weights, x), torch.randn(2, 1, 64, 64).double()
    )


@pytest.mark.parametrize("name", ["unet", "unet2plus", "unet3plus", "unet-resnet18", "unet-convnext", "unet-dinov2"])
def test_every_network_gives_a_logit_a_pixel(name):
    output = network_of(name=name, width=2)(torch.randn(2, 1, 64, 64))
    assert (output[0] if isinstance(output, tuple) else output).shape == (2, 1, 64, 64)


@pytest.mark.parametrize("name", ["unet-resnet18", "unet-convnext", "unet-dinov2"])
def test_starting_weights_that_cannot_be_had_are_an_error(name, tmp_path):
    with pytest.raises(ModelError, match=r"absent\.safetensors"):
        network_of(name=name, weights=tmp_path / "absent.safetensors", start=True)


@pytest.mark.parametrize(
    ("name", "training", "fused"), [("yolov6-n", 4_737_532, 4_317_212), ("yolov6-s", 18_868_988, 17_220_412)]
)
def test_yolov6_has_its_published_size_and_fusing_changes_no_output(name, training, fused):
    torch.manual_seed(0)
    network, images = network_of("detection", 80, name=name, colour=True), torch.randn(2, 3, 64, 64)
    with torch.no_grad():
        for tensor in (t for key, t in network.state_dict().items() if t.ndim == 1 or (t.ndim and "heads" in key)):
            tensor.add_(0.1 * torch.rand_like(tensor))
        before = network.eval()(images)
        assert size_of(network) == training and before[0].std() > 0.01
        fuse_units(network)
        assert size_of(network) == fused
        torch.testing.assert_close(network(images), before, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["mobilenetv1_100", "densenet121", "legacy_xception", "resnet50"])
def test_paper_2s_heads_have_its_sizes_on_each_backbone(name):
    with torch.device("meta"):
        sizes = [size_of(network_of("classification", 5, name=name, head=head).head) for head in ("mlp", "cnn")]
    assert sizes == pytest.approx([2_789_349, 8_722_149], rel=0.002)


@pytest.mark.parametrize(
    "name", ["vgg19.tv_in1k", "inception_v3.tv_in1k", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"]
)
def test_any_timm_name_classifies(name):
    study = Study(dataset="d", task="classification", labels=("a", "b"), image_size=224, model={"name": name})
    with torch.no_grad():
        assert network_for(study).eval()(torch.rand(1, 1, 224, 224)).shape == (1, 2)


@pytest.mark.parametrize(
    ("task", "name", "cause"),
    [("classification", "resnet5O", "Did you mean 'resnet50'"), ("detection", "unet", "is a network for segmentation")],
)
def test_a_wrong_model_is_named(task, name, cause):
    with pytest.raises(StudyError, match=cause):
        network_of(task, name=name)
