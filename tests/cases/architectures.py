"""Architectures beyond the zoo, for breadth: stock classes in small configurations, with seeded random weights."""

from functools import partial

import torch
from case import Example, main
from torch import nn
from torch.utils import _pytree
from zoo import enliven, pictures, vision

ENCODER = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = ENCODER | {"vocab_size": 200}
DECODER = TEXT | {"num_key_value_heads": 2, "use_cache": False, "pad_token_id": 0}
GPT = {"vocab_size": 200, "n_embd": 64, "n_layer": 2, "n_head": 4, "use_cache": False}
SEQUENCE_TO_SEQUENCE = {
    "d_model": 64,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 128,
    "decoder_ffn_dim": 128,
    "use_cache": False,
}
SPEECH = ENCODER | {"conv_dim": (32,) * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
RESNET = {"model_type": "resnet", "embedding_size": 16, "hidden_sizes": [16, 32, 48, 64], "depths": [1, 1, 1, 1]}


class Tensors(nn.Module):
    """Calls a Hugging Face model by keyword, and returns the first tensors of its result."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        results = self.model(**dict(zip(self.names, inputs, strict=True)))
        results = [results] if torch.is_tensor(results) else results.values()
        return [result for result in _pytree.tree_leaves(list(results)) if torch.is_tensor(result)][:2]


def tokens() -> dict[str, torch.Tensor]:
    return {"input_ids": torch.randint(3, 200, (2, 16)), "attention_mask": (torch.arange(32).view(2, 16) < 27).long()}


def tokens_both_ways() -> dict[str, torch.Tensor]:
    return tokens() | {"decoder_input_ids": torch.randint(3, 200, (2, 7))}


def pixels() -> dict[str, torch.Tensor]:
    return {"pixel_values": pictures(1, 64)}


def sound() -> dict[str, torch.Tensor]:
    return {"input_values": torch.randn(1, 4000)}


def hugging_face(class_name: str, make_inputs, options: dict[str, object], **more: object) -> Example:
    import transformers

    model_class = getattr(transformers, class_name)
    model = model_class(model_class.config_class(**options | more))
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.any():
                parameter.normal_(std=0.02)
    for module in model.modules():
        # The library's own small weights make deep features vanish, and leave only ties to select among.
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
    inputs = make_inputs()
    return Tensors(model, list(inputs)), tuple(inputs.values())


def timm_model(name: str, size: int, **options: object) -> Example:
    import timm

    model = timm.create_model(name, num_classes=10, **options)
    enliven(model, size)
    return model, (pictures(1, size),)


def video() -> Example:
    from torchvision.models.video import resnet

    model = resnet.VideoResNet(resnet.BasicBlock, [resnet.Conv2Plus1D] * 4, [1] * 4, resnet.R2Plus1dStem)
    return model, (torch.randn(1, 3, 4, 32, 32),)


def optical_flow() -> Example:
    from torchvision.models.optical_flow import raft_small

    model = raft_small()
    model.forward = partial(model.forward, num_flow_updates=2)
    return model, (pictures(1, 128), pictures(1, 128))


hf = partial(partial, hugging_face)

CASES = {
    "densenet121": partial(vision, "densenet121", 64),
    "googlenet": partial(vision, "googlenet", 96, aux_logits=False, init_weights=False, transform_input=True),
    "squeezenet": partial(vision, "squeezenet1_1", 96),
    "shufflenet_v2": partial(vision, "shufflenet_v2_x0_5", 96),
    "regnet_y": partial(vision, "regnet_y_400mf", 64),
    "mnasnet": partial(vision, "mnasnet0_5", 96),
    "lraspp": partial(vision, "lraspp_mobilenet_v3_large", 96, weights_backbone=None),
    "swin_v2": partial(vision, "swin_v2_t", 64),
    "r2plus1d": video,
    "raft": optical_flow,
    "mobilevit_v2": partial(timm_model, "mobilevitv2_050", 96),
    "efficientvit": partial(timm_model, "efficientvit_b0", 96),
    "edgenext": partial(timm_model, "edgenext_xx_small", 96),
    "levit": partial(timm_model, "levit_128s", 128, img_size=128),
    "xcit": partial(timm_model, "xcit_nano_12_p16_224", 64, depth=2),
    "coat": partial(timm_model, "coat_lite_tiny", 64, img_size=64),
    "maxvit": partial(timm_model, "maxvit_pico_rw_256", 64, img_size=64),
    "eva02": partial(timm_model, "eva02_tiny_patch14_224", 56, img_size=56, depth=2),
    "beit": partial(timm_model, "beit_base_patch16_224", 64, img_size=64, depth=2, embed_dim=96),
    "volo": partial(timm_model, "volo_d1_224", 64, img_size=64),
    "halonet": partial(timm_model, "eca_halonext26ts", 256),
    "nfnet": partial(timm_model, "test_nfnet", 64),
    "ghostnet_v2": partial(timm_model, "ghostnetv2_100", 96),
    "tf_efficientnet": partial(timm_model, "tf_efficientnet_lite0", 97),
    "mixer": partial(timm_model, "gmlp_ti16_224", 64, img_size=64),
    "bert": hf("BertModel", tokens, TEXT),
    "roberta": hf("RobertaForSequenceClassification", tokens, TEXT),
    "deberta_v2": hf(
        "DebertaV2Model", tokens, TEXT, relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]
    ),
    "modernbert": hf("ModernBertModel", tokens, TEXT, pad_token_id=0, local_attention=8),
    "convbert": hf("ConvBertModel", tokens, TEXT, embedding_size=64),
    "mpnet": hf("MPNetModel", tokens, TEXT),
    "gpt2": hf("GPT2LMHeadModel", tokens, GPT),
    "gptj": hf("GPTJForCausalLM", tokens, GPT, rotary_dim=8),
    "bloom": hf("BloomForCausalLM", tokens, GPT),
    "opt": hf("OPTForCausalLM", tokens, DECODER, ffn_dim=128, word_embed_proj_dim=64),
    "qwen3": hf("Qwen3ForCausalLM", tokens, DECODER, head_dim=16),
    "gemma2": hf("Gemma2ForCausalLM", tokens, DECODER, head_dim=16, sliding_window=8),
    "phi3": hf("Phi3ForCausalLM", tokens, DECODER),
    "mixtral": hf("MixtralForCausalLM", tokens, DECODER, num_local_experts=4),
    "mamba": hf("MambaForCausalLM", tokens, TEXT, use_cache=False),
    "t5": hf(
        "T5ForConditionalGeneration",
        tokens_both_ways,
        {},
        vocab_size=200,
        d_model=64,
        d_ff=128,
        num_layers=2,
        use_cache=False,
    ),
    "bart": hf("BartModel", tokens_both_ways, SEQUENCE_TO_SEQUENCE, vocab_size=200),
    "wav2vec2": hf("Wav2Vec2ForCTC", sound, SPEECH),
    "wavlm": hf("WavLMModel", sound, SPEECH),
    "conformer": hf("Wav2Vec2ConformerModel", sound, SPEECH),
    "clip": hf(
        "CLIPModel", lambda: tokens() | pixels(), {}, text_config=TEXT, vision_config=ENCODER | {"image_size": 64}
    ),
    "dinov2": hf("Dinov2Model", pixels, ENCODER),
    "segformer": hf("SegformerForSemanticSegmentation", pixels, {}, depths=[1] * 4),
    "yolos": hf("YolosForObjectDetection", pixels, ENCODER),
    "detr": hf("DetrForObjectDetection", pixels, SEQUENCE_TO_SEQUENCE, backbone_config=RESNET),
    "rt_detr": hf(
        "RTDetrForObjectDetection",
        pixels,
        SEQUENCE_TO_SEQUENCE,
        num_queries=10,
        initializer_range=0.5,
        decoder_in_channels=[32] * 3,
        encoder_hidden_dim=32,
        encoder_in_channels=[32, 48, 64],
        backbone_config=RESNET | {"model_type": "rt_detr_resnet", "out_indices": [2, 3, 4]},
    ),
    "dpt": hf(
        "DPTForDepthEstimation",
        pixels,
        ENCODER,
        num_hidden_layers=4,
        backbone_out_indices=[0, 1, 2, 3],
        neck_hidden_sizes=[16] * 4,
        fusion_hidden_size=16,
    ),
    "vitdet": hf(
        "VitDetModel",
        pixels,
        ENCODER,
        image_size=64,
        window_size=3,
        window_block_indices=[0],
        use_relative_position_embeddings=True,
    ),
    "videomae": hf(
        "VideoMAEModel", lambda: {"pixel_values": torch.randn(1, 4, 3, 32, 32)}, ENCODER, image_size=32, num_frames=4
    ),
    "xlnet": hf("XLNetModel", tokens, {}, vocab_size=200, d_model=64, n_layer=2, n_head=4, d_head=16, d_inner=128),
    "funnel": hf("FunnelModel", tokens, {}, vocab_size=200, d_model=64, block_sizes=[1, 1], n_head=4, d_inner=128),
    "rwkv": hf("RwkvForCausalLM", tokens, TEXT, use_cache=False),
    "lfm2": hf("Lfm2ForCausalLM", tokens, DECODER, layer_types=["conv", "full_attention"]),
    "hifigan": hf("SpeechT5HifiGan", lambda: {"spectrogram": torch.randn(1, 8, 80)}, {}, upsample_initial_channel=32),
    "swin2sr": hf(
        "Swin2SRForImageSuperResolution",
        lambda: {"pixel_values": pictures(1, 16)},
        {},
        embed_dim=24,
        depths=[2],
        num_heads=[2],
    ),
}

if __name__ == "__main__":
    main(CASES, __doc__)
