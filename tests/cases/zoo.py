"""Whole models, exported unchanged from their libraries, with seeded random weights.

Random weights check correctness, coverage and speed. They say nothing about
quantized accuracy, which needs pretrained weights and real inputs.
"""

from functools import partial

import torch
from case import Example, main
from torch import nn


def pictures(count: int, size: int) -> torch.Tensor:
    """Noise at several scales. White noise pools to the same features every time."""
    scales = (torch.randn(count, 3, n, n) for n in (1, 3, 14, size))
    return sum(nn.functional.interpolate(noise, size, mode="bilinear") for noise in scales) / 2


def enliven(model: nn.Module, size: int) -> None:
    """Give zero-initialised layers values and batch norms real statistics.

    Fresh from its constructor, ViT answers all zeros and MobileNet about 1e-9:
    any implementation would match those. The positive batch-norm bias keeps deep
    random networks from amplifying rounding error far more than trained ones do.
    """
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "layer_scale" in name:
                parameter.fill_(0.1)
            elif not parameter.any():
                parameter.normal_(std=0.02)
        model.eval()
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.bias.add_(1.0)
                module.momentum = 1.0
                module.train()
        model(pictures(8, size))


def vision(name: str, size: int = 224, **options: object) -> Example:
    import torchvision

    model = torchvision.models.get_model(name, weights=None, **options)
    enliven(model, size)
    return model, (pictures(1, size),)


class FirstOutput(nn.Module):
    """A Hugging Face model with tensors in and one tensor out."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=tokens, attention_mask=mask)[0]


def text(model_class: str, config_class: str, length: int, **options: object) -> Example:
    import transformers

    config = getattr(transformers, config_class)(use_cache=False, **options)
    tokens = torch.randint(config.vocab_size, (1, length))
    mask = (torch.arange(length) < length - 7).long()[None]
    return FirstOutput(getattr(transformers, model_class)(config)), (tokens, mask)


class WhisperEncoder(nn.Module):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.encoder = transformers.WhisperModel(transformers.WhisperConfig()).encoder

    def forward(self, mel: torch.Tensor) -> torch.Tensor:
        return self.encoder(mel)[0]


class TextRecognizer(nn.Module):
    """A scene-text recogniser of PARSeq's shape, with what makes that model hard to lower.

    Greedy decoding is unrolled and writes each token into a slice, the masks are
    boolean and edited in place, and cross-attention splits one packed weight.
    """

    END, START, PAD = 0, 95, 96

    def __init__(self, width: int = 384, steps: int = 26) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, (4, 8), (4, 8))
        self.patch_positions = nn.Parameter(0.02 * torch.randn(1, 128, width))
        self.encoder = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, 6, 4 * width, activation="gelu", batch_first=True, norm_first=True)
                for _ in range(12)
            )
        )
        self.queries = nn.Parameter(torch.randn(1, steps, width))
        self.embed = nn.Embedding(97, width)
        self.read_tokens = nn.MultiheadAttention(width, 12, batch_first=True)
        self.read_image = nn.MultiheadAttention(width, 12, batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 95))

    def predict(self, query, tokens, image, hidden, padding=None):
        seen = self.embed(tokens) + self.queries[:, : tokens.shape[1]]
        query = query + self.read_tokens(query, seen, seen, attn_mask=hidden, key_padding_mask=padding)[0]
        query = query + self.read_image(query, image, image)[0]
        return self.head(query + self.mlp(query))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        image = self.encoder(self.patches(pixels).flatten(2).transpose(1, 2) + self.patch_positions)
        steps = self.queries.shape[1]
        hidden = torch.ones(steps, steps, dtype=torch.bool).triu(1)
        tokens = torch.full((1, steps + 1), self.PAD, dtype=torch.int64)
        tokens[:, 0] = self.START
        for n in range(1, steps + 1):
            scores = self.predict(self.queries[:, n - 1 : n], tokens[:, :n], image, hidden[n - 1 : n, :n])
            tokens[:, n] = scores[:, 0].argmax(-1)
        draft = tokens[:, :steps]
        hidden[torch.ones_like(hidden).triu(2)] = False
        return self.predict(self.queries, draft, image, hidden, (draft == self.END).int().cumsum(-1) > 0)


class Recurrent(nn.Module):
    """A keyword spotter: 1-D convolution, LSTM, GRU."""

    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Conv1d(40, 128, 5, stride=2)
        self.lstm = nn.LSTM(128, 128, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(256, 128, batch_first=True)
        self.head = nn.Linear(128, 12)

    def forward(self, mel: torch.Tensor) -> torch.Tensor:
        frames = self.lstm(self.front(mel).relu().transpose(1, 2))[0]
        return self.head(self.gru(frames)[0])


CASES = {
    "mobilenet_v2": partial(vision, "mobilenet_v2"),
    "mobilenet_v3": partial(vision, "mobilenet_v3_large"),
    "efficientnet_b0": partial(vision, "efficientnet_b0"),
    "resnet18": partial(vision, "resnet18"),
    "resnet50": partial(vision, "resnet50"),
    "inception_v3": partial(vision, "inception_v3", 299, aux_logits=False, init_weights=False),
    "deeplab_v3": partial(vision, "deeplabv3_mobilenet_v3_large", weights_backbone=None),
    "convnext_tiny": partial(vision, "convnext_tiny"),
    "vit_b_16": partial(vision, "vit_b_16"),
    "swin_t": partial(vision, "swin_t"),
    "distilbert": partial(text, "DistilBertModel", "DistilBertConfig", 128),
    "llama_prefill": partial(
        text,
        "LlamaForCausalLM",
        "LlamaConfig",
        64,
        vocab_size=8192,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=6,
        num_attention_heads=9,
        num_key_value_heads=3,
    ),
    "whisper_encoder": lambda: (WhisperEncoder(), (torch.randn(1, 80, 3000),)),
    "text_recognizer": lambda: (TextRecognizer(), (torch.randn(1, 3, 32, 128),)),
    "recurrent": lambda: (Recurrent(), (4 * torch.randn(1, 40, 49),)),
}

if __name__ == "__main__":
    main(CASES, __doc__)
