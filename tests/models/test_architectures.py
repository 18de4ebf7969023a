"""Whole models with loops over data, many outputs or unusual layers, with seeded weights and few layers."""

import pytest
import torch
import torchscript
import torchvision
import transformers

import tracefold

pytestmark = pytest.mark.parametrize("target", ["cpu", "portable"])


class Outputs(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        outputs = self.model(x)
        return tuple((outputs[0] if isinstance(outputs, list) else outputs).values())


def check(model, example, other, target):
    model = Outputs(model).eval()
    with torch.no_grad():
        traced = torchscript.trace(model, example, check_trace=False)
        fast = tracefold.optimize(traced, example, target=target)
        outputs = traced(other)
        assert all(output.numel() > 0 for output in outputs)
        torch.testing.assert_close(fast(other), outputs, atol=1e-3, rtol=1e-3)
    assert (tracefold.counters(fast)["plans"] > 0) == (target == "cpu")
    assert tracefold.counters(fast)["fallbacks"] == 0


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_mask_r_cnn(target):
    detection = torchvision.models.detection
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    limits = {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 3, "min_size": 96, "max_size": 128}
    check(detection.MaskRCNN(backbone, 3, **limits), torch.rand(1, 3, 96, 96), torch.rand(1, 3, 96, 96), target)


def test_detr(target):
    backbone = transformers.ResNetConfig(depths=[1] * 4, hidden_sizes=[16, 32, 64, 128], out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, encoder_layers=2, decoder_layers=2, num_queries=10)
    check(transformers.DetrForObjectDetection(config), torch.rand(1, 3, 64, 64), torch.rand(2, 3, 96, 80), target)


def test_whispers_encoder(target):
    config = transformers.WhisperConfig(encoder_layers=2, decoder_layers=1, max_source_positions=100)
    check(transformers.WhisperModel(config).encoder, torch.randn(1, 80, 200), torch.randn(2, 80, 200), target)
