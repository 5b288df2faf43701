"""from_pretrained and generate against transformers' own greedy text. `make test-models` runs this with pytest.

Small random models cover the families, on the CPU and on the emulator. Four pretrained ones are downloaded.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import wave
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

import hexcast

ROOT = Path(__file__).resolve().parents[2]
TEXT = (
    "A lighthouse is a tower with a bright lamp at the top. It stands on a rocky coast or at the mouth of a harbour, "
    "and its purpose is to warn ships of danger and to guide them home."
)
SPOKEN = [
    "The weather is fine today, and the children play in the garden.",
    "Please turn on the light in the kitchen.",
    "We would like to see the old museum before it closes.",
    "My friends have never been to the mountains in winter.",
    "She bought some bread and a bottle of milk.",
    "The teacher asked the students to open their books.",
    "It is important to drink enough water every day.",
    "Our family went to the beach last summer.",
]
CONTEXT, NEW_TOKENS = 96, 24
NPU = {"soc": "SM8650", "require_npu": True, "no_estimate": True}

SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SMALL | {"num_key_value_heads": 2, "initializer_range": 0.15}
WINDOWED = GROUPED | {"head_dim": 32, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
BART = {"d_model": 64, "init_std": 0.3, "decoder_start_token_id": 1} | {
    f"{part}_{name}": value
    for part in ("encoder", "decoder")
    for name, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 96}.items()
}
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.5] * 8, "long_factor": [4.0] * 8}
T5 = {
    "d_model": 64,
    "d_kv": 16,
    "d_ff": 96,
    "num_layers": 2,
    "num_heads": 4,
    "decoder_start_token_id": 0,
    "tie_word_embeddings": False,
}
VARIED = {"no_repeat_ngram_size": 1}  # for a random model that would otherwise repeat one token

# For each family: its model type, its configuration, the type of its stored weights, and its generation config.
FAMILIES = {
    "qwen3": ("qwen3", GROUPED | {"head_dim": 32}, torch.bfloat16, {"repetition_penalty": 1.3}),
    "gemma3": ("gemma3_text", WINDOWED | {"hidden_size": 48, "tie_word_embeddings": False}, torch.bfloat16, {}),
    "phi3": ("phi3", GROUPED | {"sliding_window": 12}, torch.float32, {"no_repeat_ngram_size": 2}),
    "phi3_long_rope": (
        "phi3",
        GROUPED | {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 128},
        torch.float32,
        {},
    ),
    "llama": ("llama", GROUPED, torch.float16, {"suppress_tokens": list(range(0, 300, 2))}),
    "qwen2": ("qwen2", GROUPED, torch.float32, {}),
    "mistral": ("mistral", GROUPED | {"sliding_window": 8}, torch.float32, {}),
    "gemma2": ("gemma2", WINDOWED | {"tie_word_embeddings": False}, torch.float32, {}),
    "gpt_neox": ("gpt_neox", SMALL | {"initializer_range": 0.15}, torch.float32, {}),
    "opt": ("opt", SMALL | {"ffn_dim": 96, "word_embed_proj_dim": 32, "init_std": 0.3}, torch.float16, {}),
    "bart": ("bart", BART, torch.float32, {"forced_bos_token_id": 7, "min_length": 30, "no_repeat_ngram_size": 3}),
    "marian": (
        "marian",
        BART | {"decoder_vocab_size": 320},
        torch.float32,
        {"bad_words_ids": [[68], [111, 318]], **VARIED},
    ),
    "flan_t5": ("t5", T5, torch.bfloat16, VARIED),
}

torch.set_grad_enabled(False)


def small_tokenizer():
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([TEXT] * 2, 310, special_tokens=["<pad>", "</s>"], show_progress=False)
    backend = tokenizers.Tokenizer.from_str(tokenizer.to_str())
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>")


def save_small_model(folder, model_type, configuration, dtype=torch.float32, generation=None):
    torch.manual_seed(0)
    tokens = {"vocab_size": 320, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model(model_type, **tokens, **configuration)
    model = loader_for(config).from_config(config, dtype=dtype)
    model.generation_config.update(**generation or {})
    model.save_pretrained(folder)
    small_tokenizer().save_pretrained(folder)
    return folder


def loader_for(config):
    return transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM


def greedy(source, prompts, count=NEW_TOKENS):
    """transformers' result for each prompt, which is a text or a list of messages."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = loader_for(transformers.AutoConfig.from_pretrained(source)).from_pretrained(source, dtype=torch.float32)
    for prompt in prompts:
        if isinstance(prompt, str):
            ids = tokenizer(prompt).input_ids
        else:
            ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True).input_ids
        mask = torch.ones(1, len(ids), dtype=torch.int64)
        tokens = model.generate(torch.tensor([ids]), attention_mask=mask, max_new_tokens=count, do_sample=False)[0]
        tokens = tokens[1 if model.config.is_encoder_decoder else len(ids) :].tolist()
        yield ids, tokens, tokenizer.decode(tokens, skip_special_tokens=True)


def generated(program, prompts, count=NEW_TOKENS):
    results = [program.generate(prompt, max_tokens=count, temperature=0) for prompt in prompts]
    return [(result.prompt_tokens, result.tokens, result.text) for result in results]


def assert_one_graph_each(program):
    methods = [method["name"] for method in program.report["methods"]]
    assert [partition["method"] for partition in program.report["partitions"]] == methods


def shell(script, folder):
    """Runs commands that find this build's hexcast and this Python, and returns what they print."""
    path = os.pathsep.join([str(ROOT / "build"), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "python")}
    return subprocess.check_output(["sh", "-ec", script], cwd=folder, env=environment, text=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_small_model_writes_the_text_of_transformers(family, tmp_path):
    source, prompts = save_small_model(tmp_path, *FAMILIES[family]), ["A", TEXT[:30], TEXT[:90]]
    expected = list(greedy(source, prompts))
    assert len({token for _, tokens, _ in expected for token in tokens}) > 5, "the model is too dull to test anything"
    assert generated(hexcast.from_pretrained(source, context=CONTEXT, chunk=16), prompts) == expected


@pytest.mark.parametrize("family", ["qwen3", "gemma3", "phi3", "flan_t5"])
def test_a_small_model_writes_the_same_on_the_emulator(family, tmp_path):
    source, prompts = save_small_model(tmp_path, *FAMILIES[family]), [TEXT[:50]]
    program = hexcast.from_pretrained(source, context=CONTEXT, chunk=16, **NPU)
    assert_one_graph_each(program)
    assert program.engine == "emulator" and generated(program, prompts, 5) == list(greedy(source, prompts, 5))


@pytest.mark.parametrize("family", ["llama", "bart"])
def test_a_small_model_is_calibrated_on_its_own_text_or_on_the_users(family, tmp_path):
    source = save_small_model(tmp_path / "model", *FAMILIES[family])
    (tmp_path / "clean.txt").write_text("\n".join(SPOKEN))
    (tmp_path / "windows.txt").write_text("\r\n".join(SPOKEN), encoding="utf-8-sig")
    programs = []
    for index, calibration in enumerate([None, SPOKEN, tmp_path / "clean.txt", tmp_path / "windows.txt"]):
        path = tmp_path / f"{index}.hxp"
        program = hexcast.from_pretrained(source, path, context=CONTEXT, precision="w8a16", calibration=calibration)
        assert 0 < program.report["kl_divergence"] < 0.05 and program.generate("A", max_tokens=9).tokens
        programs.append(program.report["kl_divergence"])
    assert programs[0] != programs[2] == programs[3]


def test_what_cannot_work_is_refused(tmp_path):
    recurrent = save_small_model(tmp_path / "mamba", "mamba", {"hidden_size": 32, "num_hidden_layers": 1})
    encoder = save_small_model(tmp_path / "bert", "bert", SMALL)
    bare = save_small_model(tmp_path / "bare", "llama", GROUPED)
    for path in bare.glob("tokenizer*"):
        path.unlink()
    remote = save_small_model(tmp_path / "remote", "llama", GROUPED)
    (remote / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (remote / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    causes = {
        recurrent: "other than keys and values",
        encoder: "is a bert model",
        bare: "tokenizer",
        remote: "never runs",
    }
    for source, cause in causes.items():
        with pytest.raises(hexcast.Error, match=cause):
            hexcast.from_pretrained(source)
    assert not (tmp_path / "ran").exists()


def test_the_command_goes_from_a_name_to_text(tmp_path):
    name = "distilbert/distilgpt2"
    assert json.loads(shell(f"hexcast from-pretrained {name} -o p.hxp --json", tmp_path))["top1_agreement"] == 1
    result = json.loads(shell(f"hexcast generate p.hxp --prompt '{TEXT}' --max-tokens {NEW_TOKENS} --json", tmp_path))
    assert [(result["prompt_tokens"], result["tokens"], result["text"])] == list(greedy(name, [TEXT]))


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    """The folder in which the blocks of docs/decoders.md have run, and left their programs."""
    folder, page = tmp_path_factory.mktemp("guide"), (ROOT / "docs/decoders.md").read_text()
    commands, code = re.findall(r"<!-- run by tests/cases/pretrained.py -->\n```\w+\n(.*?)```", page, re.DOTALL)
    speak(SPOKEN[1], folder / "clip.wav")
    assert shell(commands, folder).endswith(f"\n{SPOKEN[1]}\n")
    with contextlib.chdir(folder):
        exec(code, {})
    return folder


CHAT = [{"role": "user", "content": "Who wrote Hamlet?"}, {"role": "assistant", "content": "Shakespeare."}]
PROMPTS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": [TEXT * 2, CHAT[:1], [*CHAT, {"role": "user", "content": "And when? 🎭"}]],
    "google-t5/t5-small": [f"translate English to German: {SPOKEN[0]}", f"summarize: {TEXT}"],
}


@pytest.mark.parametrize(("name", "file"), list(zip(PROMPTS, ["smollm.hxp", "t5.hxp"], strict=True)))
def test_a_pretrained_model_writes_the_text_of_transformers(guide, name, file):
    assert generated(hexcast.load(guide / file), PROMPTS[name]) == list(greedy(name, PROMPTS[name]))


def speak(text, path, voice="en-us"):
    """Saves synthesized speech at 22,050 samples a second, and returns it at 16,000."""
    subprocess.run(["espeak-ng", "-v", voice, "-s", "140", "-w", path, text], check=True)
    with wave.open(str(path)) as file:
        speech = torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16) / 32768
        length = len(speech) * 16000 // file.getframerate()
    return torch.fft.irfft(torch.fft.rfft(speech, norm="forward"), length, norm="forward").numpy()


def landmarks(text):
    """Two words from each sentence of SPOKEN, in order. Whisper-tiny mishears some others in a synthesized voice."""
    words = "today garden light kitchen museum closes friends winter bread milk teacher asked "
    words += "important water beach summer"
    return [word for word in re.findall(r"\w+", text) if word in words.split()]


def test_whisper_hears_what_transformers_hears_and_each_sentence_of_a_long_recording(guide, tmp_path):
    name, path = "openai/whisper-tiny", tmp_path / "speech.wav"
    program, processor = hexcast.load(guide / "whisper.hxp"), transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    for text, voice in [("Guten Morgen, wie geht es dir? Das Wetter ist heute schön.", "de"), (SPOKEN[0], "en-us")]:
        samples = speak(text, path, voice)
        tokens = model.generate(processor(samples, sampling_rate=16000, return_tensors="pt").input_features)[0]
        result = program.generate(input=samples)
        assert (result.tokens, result.text) == (tokens.tolist(), processor.decode(tokens, skip_special_tokens=True))
    assert landmarks(program.generate(input=path).text) == ["today", "garden"] and result.language == "en"

    long_text = " ".join(SPOKEN + SPOKEN[::-1][1:] + SPOKEN[2:6])
    assert len(speak(long_text, path)) > 2 * 30 * 16000
    assert landmarks(program.generate(input=path).text) == landmarks(long_text)


@pytest.mark.parametrize("name", [*PROMPTS, "distilbert/distilgpt2", "openai/whisper-tiny"])
def test_each_method_of_a_pretrained_model_is_one_npu_graph(name):
    """Only Whisper's front end, which needs float32, may stay on the CPU."""
    program = hexcast.from_pretrained(name, no_verify=True, **NPU | {"require_npu": "whisper" not in name})
    assert_one_graph_each(program)
    assert program.report["npu_mac_share"] > 0.99
