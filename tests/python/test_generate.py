"""`hexcast generate` and Program.generate, on toy models. tests/cases/pretrained.py has transformers' own."""

import json
import subprocess
import threading
import wave

import numpy as np
import pytest
import torch

import hexcast as package
from generators import (
    BEEP,
    CHUNK,
    CONTEXT,
    END,
    ENGLISH,
    GERMAN,
    LETTERS,
    NO_TIMESTAMPS,
    RATE,
    SPEECH,
    TASK,
    USER,
    Decoder,
    Listener,
    all_but,
    compile_generator,
    compile_speller,
)
from harness import BUILD, HEXCAST, NPU, ROOT, hexcast, hexcast_error, hexcast_json, needs_emulator

TEXT = "A lighthouse is a tower with a bright lamp at the top, which warns the ships."
MODEL = Decoder().requires_grad_(False)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return MODEL.export(tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def speller(exported):
    return compile_speller(exported)


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listener")
    return compile_generator(Listener().export(folder), folder / "listener.hxp", **SPEECH)


def beeps(count):
    """Beeps with gaps of varied lengths, so that some lie across the end of a window."""
    gaps = np.random.default_rng(0).integers(BEEP * 7 // 10, BEEP, count)
    return np.concatenate([np.r_[np.zeros(gap), np.full(BEEP, 0.5)] for gap in gaps] + [np.zeros(BEEP)])


def save_recording(path, samples, repeats=1):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE * repeats, 0, "NONE", ""))
        file.writeframes((samples.repeat(repeats) * 32767).astype("<i2").tobytes())
    return path


def with_input(text, *arguments, binary=HEXCAST):
    return subprocess.run([binary, *map(str, arguments)], input=text.encode(), capture_output=True, check=True)


@pytest.mark.parametrize("length", [1, 2, 3, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 2 * CHUNK + 4])
def test_a_prompt_of_any_length_gives_the_tokens_of_the_model_without_a_cache(speller, length):
    result = hexcast_json("generate", speller, "--prompt", TEXT[:length], "--max-tokens", 5)
    assert result["prompt_tokens"] == list(TEXT[:length].encode())
    assert result["tokens"] == MODEL.greedy(result["prompt_tokens"], 5, LETTERS) == list(result["text"].encode())
    assert (result["stop_reason"], result["prefilled"], result["decoded"]) == ("max_tokens", length, 4)
    assert result["prefill_tokens_per_second"] > 0 and result["decode_tokens_per_second"] > 0


def test_a_full_context_stops_the_text_and_says_so(speller):
    done = hexcast("generate", speller, "--prompt", TEXT[:60], "--json")
    result = json.loads(done.stdout)
    assert result["tokens"] == MODEL.greedy(TEXT[:60].encode(), CONTEXT + 1 - 60, LETTERS)
    assert result["stop_reason"] == "context_full" and f"context of {CONTEXT} tokens is full" in done.stderr
    assert "77 tokens" in hexcast_error("generate", speller, "--prompt", TEXT)["message"]
    with pytest.raises(package.InputError, match="empty"):
        package.load(speller).generate("")


def test_a_stop_token_ends_the_text_unless_it_is_too_short(exported, tmp_path):
    tokens = MODEL.greedy(b"Hello", 8)
    count = tokens.index(tokens[3]) + 1
    program = compile_generator(exported, tmp_path / "p.hxp", eos_token_ids=[tokens[3]])
    result = hexcast_json("generate", program, "--prompt", "Hello")
    assert (result["tokens"], result["stop_reason"]) == (tokens[:count], "end")
    compile_generator(exported, program, eos_token_ids=[tokens[3]], min_new_tokens=8, max_new_tokens=8)
    result = hexcast_json("generate", program, "--prompt", "Hello")
    assert result["tokens"] == MODEL.greedy(b"Hello", 8, all_but([tokens[3]]))


def test_a_seed_repeats_the_text_and_no_seed_does_not(speller):
    def text(*flags):
        return hexcast("generate", speller, "--prompt", "A", "--max-tokens", 40, "--temperature", 2, *flags).stdout

    assert text("--seed", 0) == text("--seed", 0) != text("--seed", 1)
    assert text() != text()
    assert text("--top-k", 1) == text("--top-p", 1e-6) == text("--min-p", 1) == text("--temperature=0")


def test_typed_special_tokens_stay_text(speller):
    result = hexcast_json("generate", speller, "--chat", "--system", "<user>", "--prompt", "<end>", "--max-tokens", 1)
    assert result["prompt_tokens"] == [*b"<user>", END, USER, *b"<end>", END]


def test_the_text_cannot_command_a_terminal(exported, tmp_path):
    controls = "\x1b\x9b\x07\x7f\r\0"
    program = compile_generator(exported, tmp_path / "p.hxp", suppress_tokens=all_but(f"{controls}a\n".encode()))
    arguments = ("generate", program, "--prompt", "A", "--temperature", 100, "--seed", 4)
    shown, printed = with_input("", *arguments).stdout.decode(), with_input("", *arguments, "--json").stdout.decode()
    assert set(controls) < set(json.loads(printed)["text"])
    assert set(shown) == set("a\n\ufffd") and not set(controls) & set(printed)


def test_spaces_are_cleaned_up_as_transformers_does_it(exported, tmp_path):
    settings = {"suppress_tokens": all_but(b" .'snta"), "clean_up_tokenization_spaces": True}
    program = package.load(compile_generator(exported, tmp_path / "p.hxp", **settings))
    for seed in range(50):
        pieces = []
        result = program.generate("A", temperature=100, max_tokens=60, seed=seed, on_text=pieces.append)
        expected = bytes(result.tokens).decode()
        for phrase in (" .", " ' ", " n't", " 's"):
            expected = expected.replace(phrase, phrase.strip())
        assert result.text == "".join(pieces) == expected


def test_a_prompt_file_may_have_a_byte_order_mark_and_crlf(speller, tmp_path):
    (tmp_path / "prompt.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    result = hexcast_json("generate", speller, "--input", tmp_path / "prompt.txt", "--max-tokens", 1)
    assert result["prompt_tokens"] == list(b"one\ntwo")


def test_a_chat_reuses_its_cache_and_then_drops_its_oldest_turns(speller):
    lines = "".join(f"turn {turn}\r\n" for turn in range(7))
    done = with_input(lines, "generate", speller, "--chat", "--system", "S", "--max-tokens", 4, "--json")
    turns = [json.loads(line) for line in done.stdout.splitlines()]
    assert [turn["dropped_messages"] for turn in turns] == [0, 0, 0, 0, 0, 6, 0] and b"left out" in done.stderr
    for number, turn in enumerate(turns):
        assert (
            turn["prompt_tokens"][:2] == [ord("S"), END] and bytes(turn["prompt_tokens"][-7:-1]) == b"turn %d" % number
        )
        assert turn["tokens"] == MODEL.greedy(turn["prompt_tokens"], 4, LETTERS)
    # A turn costs its own tokens, and the last token of the reply before it with that reply's <end>.
    assert {turns[number]["prefilled"] for number in (1, 2, 3, 4, 6)} == {len("turn 0") + 2 + 2}


@pytest.mark.parametrize(("count", "repeats"), [(3, 1), (40, 1), (40, 3)])
def test_a_recording_is_cut_between_its_words(listener, tmp_path, count, repeats):
    result = hexcast_json("generate", listener, "--input", save_recording(tmp_path / "a.wav", beeps(count), repeats))
    assert (result["text"], result["language"], result["stop_reason"]) == ("a" * count, "de", "end")
    assert result["prompt_tokens"] == [USER, GERMAN, TASK, NO_TIMESTAMPS]


def test_speech_takes_a_language_a_limit_and_silence(listener):
    program = package.load(listener)
    result = program.generate(input=beeps(40), language="en", max_tokens=17)
    assert (result.text, result.prompt_tokens[1], result.stop_reason) == ("a" * 17, ENGLISH, "max_tokens")
    assert program.generate(input=np.zeros(RATE)).decoded == program.generate(input=np.zeros(0)).decoded == 0
    with pytest.raises(package.InputError, match=r"no language 'xx'\. It has: en de"):
        program.generate(input=beeps(1), language="xx")
    with pytest.raises(package.InputError, match="not finite"):
        program.generate(input=np.full(9, np.nan))


def test_a_request_that_the_program_cannot_meet_is_explained(speller, listener, tmp_path):
    plain = ROOT / "tests/releases/format_1/cpu/program.hxp"
    for words, status, cause in [
        ((plain, "--prompt", "A"), 2, "from-pretrained"),
        ((speller,), 2, "needs --prompt"),
        ((speller, "--prompt", "A", "--top-p", 2), 2, "from 0 to 1"),
        ((speller, "--prompt", "A", "--language", "de"), 2, "for speech"),
        ((speller, "--input", save_recording(tmp_path / "a.wav", beeps(1))), 1, "this model reads text"),
        ((listener, "--prompt", "A"), 2, "give it a recording"),
    ]:
        assert cause in hexcast_error("generate", *words, status=status)["message"]


def test_python_generates_streams_and_stops(speller):
    program, expected = package.load(speller), bytes(MODEL.greedy(b"Hello", 9, LETTERS)).decode()
    assert str(program.generate("Hello", max_tokens=9)) == expected
    assert list(program.stream("Hello", max_tokens=9)) == list(expected)
    stopped = program.generate("Hello", on_text=lambda _text: False)
    assert (stopped.text, stopped.stop_reason, stopped.prefilled) == (expected[0], "cancelled", 1)

    threads, stream = threading.active_count(), program.stream("Hello", max_tokens=40)
    assert next(stream) == expected[0]
    stream.close()
    assert threading.active_count() == threads
    with pytest.raises(ZeroDivisionError):
        program.generate("Hello", on_text=lambda _text: 1 / 0)
    with pytest.raises(package.InputError, match="did you mean 'max_tokens'"):
        list(program.stream("Hello", max_token=1))
    messages = [{"role": "user", "content": "Hi"}]
    assert program.generate(messages, max_tokens=1).prompt_tokens == [USER, *b"Hi", END]


def test_python_does_not_trust_a_cache_that_another_call_has_changed(speller):
    program = package.load(speller)
    expected = program.generate(TEXT[:20], max_tokens=9).text
    program.prefill(torch.ones(1, CHUNK, dtype=torch.int64), torch.arange(CHUNK), torch.tensor([0]))
    assert program.generate(TEXT[:20], max_tokens=9).text == expected


def test_the_runner_generates_from_token_ids(speller):
    done = with_input("72 105\n", "generate", speller, "--max-tokens", 3, binary=BUILD / "hexcast-run")
    *tokens, outcome = done.stdout.splitlines()
    assert list(map(int, tokens)) == MODEL.greedy(b"Hi", 3, LETTERS) and json.loads(outcome)["decoded"] == 2


def test_the_c_example_streams_a_reply(speller, tmp_path):
    flags = ["-I", ROOT / "include", "-L", BUILD, f"-Wl,-rpath,{BUILD}", "-lhexcast-text"]
    subprocess.run(["cc", ROOT / "examples/decoder/chat.c", *flags, "-o", tmp_path / "chat"], check=True)
    expected = hexcast("generate", speller, "--chat", "--prompt", "Hi").stdout
    assert hexcast(speller, "Hi", binary=tmp_path / "chat").stdout == expected


@needs_emulator
def test_a_device_writes_the_same_text(speller, listener, tmp_path, device):
    arguments = ("generate", speller, "--chat", "--prompt", "secret", "--temperature", 2, "--seed", 3)
    done = device.hexcast(*arguments)
    assert done.stdout == hexcast(*arguments).stdout and "is full" in done.stderr
    assert {path.name for path in device.folder.glob("*/*")} == {"runner", "program"}
    result = device.json("generate", listener, "--input", save_recording(tmp_path / "a.wav", beeps(20)))
    assert (result["text"], result["language"], result["measured_on"]) == ("a" * 20, "de", "cpu")
    assert "77 tokens" in device.failure("generate", speller, "--prompt", TEXT)


@needs_emulator
def test_the_emulator_writes_the_same_text(exported, tmp_path):
    program = compile_generator(exported, tmp_path / "p.hxp", *NPU, "--require-npu", "--no-estimate")
    result = hexcast_json("generate", program, "--prompt", TEXT[:37], "--max-tokens", 4)
    assert (result["tokens"], result["measured_on"]) == (MODEL.greedy(TEXT[:37].encode(), 4), "emulator")


def test_from_pretrained_checks_its_options_and_its_python(tmp_path):
    arguments = ("from-pretrained", tmp_path, "-o", tmp_path / "p.hxp")
    assert "not an option" in hexcast_error(*arguments, "--shape", "x=1", status=2)["message"]
    assert "cannot start python3" in hexcast_error(*arguments, env={"PATH": tmp_path})["message"]
    with pytest.raises(package.InputError, match="did you mean 'precision'"):
        package.from_pretrained(tmp_path, precison="w4a16")
