"""The models that `serving.models` names, with random weights, each as the list of its segments.

Nothing is downloaded. A library is imported only for the models that need it.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import nn


class _FirstToken(nn.Module):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return x[:, 0]


class _Hidden(nn.Module):  # type: ignore[misc]
    """A layer of BERT. Before transformers 5 it returns a tuple."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Any) -> Any:
        output = self.layer(x)
        return output[0] if isinstance(output, tuple) else output


def _vision(name: str, **options: Any) -> Any:
    import torchvision

    return torchvision.models.get_model(name, weights=None, **options)


def _resnet(name: str) -> list[Any]:
    """The stem, each residual block, and the head."""
    net = _vision(name)
    stem = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
    head = nn.Sequential(net.avgpool, nn.Flatten(), net.fc)
    return [stem, *net.layer1, *net.layer2, *net.layer3, *net.layer4, head]


def _vgg(name: str) -> list[Any]:
    """Each convolution with its ReLU, each pooling, and the head."""
    net = _vision(name)
    segments: list[Any] = []
    for layer in net.features:
        if isinstance(layer, nn.ReLU):
            segments[-1].append(layer)
        else:
            segments.append(nn.Sequential(layer))
    return [*segments, nn.Sequential(net.avgpool, nn.Flatten(), net.classifier)]


resnet50 = partial(_resnet, "resnet50")
resnet101 = partial(_resnet, "resnet101")
resnet152 = partial(_resnet, "resnet152")
vgg16 = partial(_vgg, "vgg16")
vgg19 = partial(_vgg, "vgg19")


def inception_v3() -> list[Any]:
    """The stem up to each of its two poolings, each mixed block, and the head."""
    net = _vision("inception_v3", aux_logits=False, init_weights=True)
    return [
        nn.Sequential(net.Conv2d_1a_3x3, net.Conv2d_2a_3x3, net.Conv2d_2b_3x3, net.maxpool1),
        nn.Sequential(net.Conv2d_3b_1x1, net.Conv2d_4a_3x3, net.maxpool2),
        *(block for name, block in net.named_children() if name.startswith("Mixed_")),
        nn.Sequential(net.avgpool, nn.Flatten(), net.fc),
    ]


def bert() -> list[Any]:
    """Each layer of BERT-base: the first with the embeddings, and the last with the pooler."""
    import transformers

    net = transformers.BertModel(transformers.BertConfig())
    first, *middle, last = map(_Hidden, net.encoder.layer)
    return [nn.Sequential(net.embeddings, first), *middle, nn.Sequential(last, net.pooler)]


def small_cnn() -> list[Any]:
    """Five convolutions and a head, for trying things on a CPU."""
    layers = [(3, 16, 1), (16, 16, 2), (16, 32, 1), (32, 32, 2), (32, 64, 1)]
    return [
        *(nn.Sequential(nn.Conv2d(a, b, 3, stride, 1), nn.ReLU()) for a, b, stride in layers),
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    ]


def small_transformer() -> list[Any]:
    """Embeddings of 1,000 tokens, two encoder layers and a head, for trying things on a CPU."""
    return [
        nn.Embedding(1000, 64),
        *(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2)),
        nn.Sequential(_FirstToken(), nn.Linear(64, 10)),
    ]
