"""Pretrained Whisper and T5, each as `encode` and `decode` methods that share what the encoder wrote.

In fp32 and in w8a16, on the CPU, each must give the text that PyTorch gives for an input that calibration never saw.
"""

import argparse
import subprocess
import sys
import wave
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer, T5ForConditionalGeneration, WhisperForConditionalGeneration, WhisperProcessor

sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))
import hexcast

LENGTH = 32
CALIBRATION = [
    "The train to the city leaves at nine in the morning.",
    "She bought two apples, some bread and a bottle of milk.",
    "We would like to see the old museum before it closes.",
    "My friends have never been to the mountains in winter.",
]
UNSEEN = ["Please turn on the light in the kitchen.", "The weather is fine today, and the children play in the garden."]


class Whisper(nn.Module):
    """The encoder fills each layer's cross-attention keys and values. The decoder takes a token at a time."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.processor = folder, WhisperProcessor.from_pretrained("openai/whisper-tiny")
        self.model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
        self.tokenizer = self.processor.tokenizer
        prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
        self.prompt = self.tokenizer.convert_tokens_to_ids(prompt)
        for layer in self.model.model.decoder.layers:
            for attention, length in ((layer.self_attn, LENGTH), (layer.encoder_attn, 1500)):
                for name in ("keys", "values"):
                    attention.register_buffer(name, torch.zeros(1, 6, length, 64))

    def source(self, text):
        path = self.folder / "speech.wav"
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", path, text], check=True)
        with wave.open(str(path)) as file:
            speech = torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16) / 32768
            length = len(speech) * 16000 // file.getframerate()
        speech = torch.fft.irfft(torch.fft.rfft(speech, norm="forward"), length, norm="forward")
        return (self.processor(speech.numpy(), sampling_rate=16000, return_tensors="pt").input_features,)

    def step(self, tokens):
        return torch.tensor([tokens[-1:]]), torch.tensor([len(tokens) - 1])

    def stock(self, source):
        return self.model.generate(*source, language="en", task="transcribe")[0]

    @staticmethod
    def heads(x):
        return x.unflatten(-1, (6, 64)).transpose(1, 2)

    def attend(self, attention, x, mask=None):
        query = self.heads(attention.q_proj(x))
        mixed = nn.functional.scaled_dot_product_attention(query, attention.keys, attention.values, mask)
        return attention.out_proj(mixed.transpose(1, 2).flatten(2))

    def encode(self, features: Tensor):
        states = self.model.model.encoder(features).last_hidden_state
        for layer in self.model.model.decoder.layers:
            layer.encoder_attn.keys.copy_(self.heads(layer.encoder_attn.k_proj(states)))
            layer.encoder_attn.values.copy_(self.heads(layer.encoder_attn.v_proj(states)))
        return states.mean(1)

    def decode(self, token: Tensor, position: Tensor):
        decoder = self.model.model.decoder
        x = decoder.embed_tokens(token) + decoder.embed_positions.weight[position]
        for layer in decoder.layers:
            y, attention = layer.self_attn_layer_norm(x), layer.self_attn
            attention.keys.index_copy_(2, position, self.heads(attention.k_proj(y)))
            attention.values.index_copy_(2, position, self.heads(attention.v_proj(y)))
            x = x + self.attend(attention, y, torch.arange(LENGTH) <= position[:, None])
            x = x + self.attend(layer.encoder_attn, layer.encoder_attn_layer_norm(x))
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return self.model.proj_out(decoder.layer_norm(x))[:, 0]


class T5(nn.Module):
    """The encoder keeps its states and its mask. The stock decoder takes all the tokens so far."""

    def __init__(self, _folder):
        super().__init__()
        self.tokenizer, self.prompt = AutoTokenizer.from_pretrained("google-t5/t5-small"), [0]
        self.model = T5ForConditionalGeneration.from_pretrained("google-t5/t5-small").eval()
        self.register_buffer("states", torch.zeros(1, LENGTH, 512))
        self.register_buffer("mask", torch.zeros(1, LENGTH, dtype=torch.int64))

    def source(self, text):
        options = {"padding": "max_length", "max_length": LENGTH, "return_tensors": "pt"}
        batch = self.tokenizer(f"translate English to German: {text}", **options)
        return batch.input_ids, batch.attention_mask

    def step(self, tokens):
        return torch.tensor([tokens + [0] * (LENGTH - len(tokens))]), torch.tensor([len(tokens) - 1])

    def stock(self, source):
        return self.model.generate(source[0], attention_mask=source[1], max_length=LENGTH, num_beams=1)[0]

    def encode(self, tokens: Tensor, mask: Tensor):
        self.states.copy_(self.model.encoder(tokens, mask).last_hidden_state)
        self.mask.copy_(mask)
        return self.states[:, 0].clone()

    def decode(self, token: Tensor, position: Tensor):
        options = {"encoder_hidden_states": self.states, "encoder_attention_mask": self.mask, "use_cache": False}
        states = self.model.decoder(token, **options).last_hidden_state[0, position]
        return self.model.lm_head(states * 512**-0.5)


def generate(model, methods, source):
    """The tokens, and the decoder's arguments at each step."""
    methods.encode(*source)
    tokens, steps = model.prompt[:1], []
    while len(tokens) < LENGTH and tokens[-1] != model.tokenizer.eos_token_id:
        steps.append(model.step(tokens))
        best = int(methods.decode(*steps[-1]).argmax())
        tokens.append(model.prompt[len(tokens)] if len(tokens) < len(model.prompt) else best)
    return tokens, steps


def check(model, options):
    sources = [model.source(text) for text in CALIBRATION]
    sequences = [tuple(map(torch.stack, zip(*generate(model, model, source)[1], strict=True))) for source in sources]
    for name, buffer in model.named_buffers():
        if name.rpartition(".")[2] in ("keys", "values", "states", "mask"):
            buffer.zero_()
    methods = {"encode": model.encode, "decode": model.decode}
    examples = {"encode": sources[0], "decode": model.step(model.prompt)}
    unseen = [model.source(text) for text in UNSEEN]

    def text(tokens):
        return model.tokenizer.decode(tokens, skip_special_tokens=True).strip()

    expected, agree = [text(model.stock(source)) for source in unseen], True
    print(type(model).__name__, "in PyTorch:", *expected)
    for precision in options.precisions:
        settings = {"calibration": {"encode": sources, "decode": sequences}} if precision.startswith("w") else {}
        if options.soc:
            settings |= {"soc": options.soc, "weight_sharing": "never"}
        program = hexcast.compile(methods, examples, precision=precision, **settings)
        actual = [text(generate(model, program, source)[0]) for source in unseen]
        print(f"  {precision}, checked at {program.report['sqnr_db']:.1f} dB:", *actual, flush=True)
        agree &= actual == expected
    return agree


if __name__ == "__main__":
    models = {"whisper": Whisper, "t5": T5}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=models, default=list(models))
    parser.add_argument("--precisions", nargs="+", default=["fp32", "w8a16"])
    parser.add_argument("--soc", help="run on the emulator, which takes minutes")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    results = [check(models[name](arguments.folder), arguments) for name in arguments.models]
    sys.exit(0 if all(results) else "The texts differ.")
