import pytest
import segmentation_models_pytorch as smp
import torch
from benchmarks.textbook import textbook_unet3plus

from fedscan import registry
from fedscan.config.study import Network
from fedscan.errors import ModelError
from fedscan.models import build_network


@pytest.mark.parametrize(
    ("name", "width", "millions"),
    [
        *[("unet", 64, 39.396), ("unet", 32, 9.853), ("unet2plus", 64, 47.176), ("unet2plus", 32, 11.799)],
        *[("unet3plus", 64, 26.972), ("unet3plus", 32, 6.749)],
    ],
)
def test_sizes_are_paper_1s(name, width, millions):
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in build_network(Network(name=name, width=width)).parameters())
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
    network = build_network(Network(name="unet3plus", width=width)).double().to(memory_format=torch.channels_last)
    assert_same_function(
        network, lambda images: textbook_unet3plus(network, images), torch.randn(2, 1, *shape).double()
    )


def test_unet_resnet18_is_the_librarys_function():
    torch.manual_seed(0)
    network = build_network(Network(name="unet-resnet18")).double()
    reference = smp.Unet("tu-resnet18", encoder_weights=None, in_channels=1)
    assert list(reference.state_dict()) == list(network.state_dict())
    weights = dict(network.named_parameters())
    reference.double()
    assert_same_function(
        network, lambda x: torch.func.functional_call(reference, weights, x), torch.randn(2, 1, 64, 64).double()
    )


@pytest.mark.parametrize("name", registry.registered("fedscan.models"))
def test_every_network_gives_a_logit_a_pixel(name):
    output = build_network(Network(name=name, width=2))(torch.randn(2, 1, 32, 32))
    assert (output[0] if isinstance(output, tuple) else output).shape == (2, 1, 32, 32)


@pytest.mark.parametrize("name", ["unet-resnet18", "unet-convnext"])
def test_starting_weights_that_cannot_be_had_are_an_error(name, tmp_path):
    with pytest.raises(ModelError, match=r"absent\.safetensors"):
        build_network(Network(name=name, weights=tmp_path / "absent.safetensors"), start=True)
