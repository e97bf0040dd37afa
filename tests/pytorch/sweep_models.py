"""A model of each family of torchvision, and of many of timm, with random weights."""

import pytest
import timm
import torch
import torchvision
from harness import Converted
from programs import arrays, caller, export, floats, trained

# With the size of their images.
TORCHVISION = {
    **dict.fromkeys(["alexnet", "convnext_tiny", "densenet121", "efficientnet_b0", "efficientnet_v2_s"], 224),
    **dict.fromkeys(["googlenet", "maxvit_t", "mnasnet0_5", "mobilenet_v2", "mobilenet_v3_small"], 224),
    **dict.fromkeys(["regnet_x_400mf", "regnet_y_400mf", "resnet50", "resnext50_32x4d", "wide_resnet50_2"], 224),
    **dict.fromkeys(["shufflenet_v2_x0_5", "squeezenet1_1", "swin_t", "swin_v2_t", "vgg11_bn", "vit_b_32"], 224),
    "inception_v3": 299,
    **dict.fromkeys(["deeplabv3_mobilenet_v3_large", "deeplabv3_resnet50", "fcn_resnet50"], 260),
    "lraspp_mobilenet_v3_large": 260,
}
TIMM = """
    beit_base_patch16_224 cait_xxs24_224 coatnet_nano_rw_224 convit_tiny convmixer_768_32 convnextv2_atto
    crossvit_tiny_240 cspresnet50 davit_tiny deit3_small_patch16_224 dla34 eca_halonext26ts edgenext_xx_small
    efficientformerv2_s0 efficientvit_b0 eva02_tiny_patch14_224 fastvit_t8 focalnet_tiny_srf gcvit_xxtiny ghostnetv2_100
    hiera_tiny_224 hrnet_w18_small levit_128s mambaout_femto mixer_s32_224 mobilenetv4_hybrid_medium mobileone_s0
    mobilevitv2_050 mvitv2_tiny nest_tiny nf_regnet_b0 pit_ti_224 poolformer_s12 pvt_v2_b0 repvit_m0_9 resnest14d
    sequencer2d_s tf_efficientnet_lite0 tiny_vit_5m_224 twins_svt_small volo_d1_224 xcit_nano_12_p16_224
""".split()  # noqa: SIM905


def settled(module, shape):
    """Norms take the statistics of some images, so that the signal neither dies nor explodes."""
    module = trained(module)
    norms = [layer for layer in module.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum, norm.training = 1.0, True
    with torch.no_grad():
        module(floats(4, *shape, seed=1) * torch.arange(1, 5).reshape(4, 1, 1, 1) / 2)
    return module.eval()


def check(folder, module, shape):
    module, image = settled(module, shape), floats(1, *shape)
    path = export(folder, module, [image])
    converted = Converted(path)
    with torch.no_grad():
        (own,), (wanted, unrelated) = (
            arrays(module(image)),
            arrays([module.double()(x.double()) for x in (image, -image)]),
        )
    error = abs(caller(converted.content)(image)[0] - wanted).max()
    # Random weights can amplify rounding, as they then do in PyTorch too.
    assert error <= max(1e-4 * abs(wanted).max(), 10 * abs(own - wanted).max())
    assert error < 0.02 * abs(unrelated - wanted).max()
    for file in (path, converted.path):
        file.unlink()


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision(tmp_path, name):
    is_segmenter = name in torchvision.models.list_models(torchvision.models.segmentation)
    module = torchvision.models.get_model(name, **({"weights_backbone": None} if is_segmenter else {}))
    check(tmp_path, module, (3, TORCHVISION[name], TORCHVISION[name]))


@pytest.mark.parametrize("name", TIMM)
def test_timm(tmp_path, name):
    module = timm.create_model(name)
    check(tmp_path, module, module.default_cfg["input_size"])


def test_no_family_of_torchvision_is_missing():
    def family(name):
        return torchvision.models.get_model_builder(name).__module__

    models = torchvision.models
    names = models.list_models(models) + models.list_models(models.segmentation)
    assert set(map(family, TORCHVISION)) == set(map(family, names))
