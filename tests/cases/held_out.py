"""Ten more whole models, with seeded random weights, that were chosen before any lowering choice was tuned.

The NPU benchmark measures them apart from the zoo, to show whether the default rules carry over.
"""

from functools import partial

import torch
from architectures import Tensors
from case import Example, main
from torch import nn
from zoo import enliven, pictures, text, vision


def from_timm(name: str, size: int = 224) -> Example:
    import timm

    model = timm.create_model(name)
    enliven(model, size)
    return model, (pictures(1, size),)


def from_transformers(class_name: str, size: int, **options: object) -> Example:
    import transformers

    model_class = getattr(transformers, class_name)
    model = Tensors(model_class(model_class.config_class(**options)), ["pixel_values"])
    enliven(model, size)
    return model, (pictures(1, size),)


class Detector(nn.Module):
    """SSDLite up to its boxes and scores. The peers cannot put its post-processing on the NPU."""

    def __init__(self) -> None:
        import torchvision

        super().__init__()
        model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
        self.backbone, self.head = model.backbone, model.head

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        return list(self.head(list(self.backbone(image).values())).values())


def detector() -> Example:
    model = Detector()
    enliven(model, 320)
    return model, (pictures(1, 320),)


CASES = {
    "regnet_y": partial(vision, "regnet_y_400mf"),
    "mnasnet": partial(vision, "mnasnet1_0"),
    "densenet121": partial(vision, "densenet121"),
    "ssdlite": detector,
    "ghostnet": partial(from_timm, "ghostnet_100"),
    "mobilevit": partial(from_timm, "mobilevit_xxs", 256),
    "deit_tiny": partial(from_timm, "deit_tiny_patch16_224"),
    "segformer": partial(from_transformers, "SegformerForSemanticSegmentation", 256, num_labels=19),
    "swin2sr": partial(
        from_transformers,
        "Swin2SRForImageSuperResolution",
        64,
        embed_dim=60,
        depths=[2, 2],
        num_heads=[6, 6],
        upsampler="pixelshuffledirect",
    ),
    "minilm": partial(
        text,
        "BertModel",
        "BertConfig",
        128,
        hidden_size=384,
        intermediate_size=1536,
        num_hidden_layers=6,
    ),
}

if __name__ == "__main__":
    main(CASES, __doc__)
