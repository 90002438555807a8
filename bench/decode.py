"""Decoders that make one token at a time, with a cache that grows."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

import plait
import speech
from figures import Benchmark, Figure, agreement, cold_run, memory, print_figures, speed
from jobs import EMPTY_CACHE, PROMPT, STATE, TOKENS, Arrays, Run, generate, load_peer, next_cache
from models import model_path
from plait._formats import format_seconds
from timing import alternate, compare, step_in_turn

CONTEXTS = [128, 1024]
# By the runtime's name in jobs.py.
_WAYS = {"stream": "state=", "plait": "cache passed round"}
# The start of a transcript, in English and without timestamps, and the end of one.
_WHISPER_START, _WHISPER_END = [50258, 50259, 50359, 50363], 50257


def _smollm2(rounds: int) -> Iterator[Figure]:
    path = model_path("smollm2", "") / "model.onnx"
    peer_cold = cold_run("generate", "ort", path)
    for runtime, way in _WAYS.items():
        cold = cold_run("generate", runtime, path)
        times = format_seconds(cold.first_seconds), format_seconds(peer_cold.first_seconds)
        yield Figure(f"{way}: first token of a new process", *times)
        yield memory(f"{way}: peak memory", cold, peer_cold)

    stateful, plain = plait.compile(path, threads=1, state=STATE), plait.compile(path, threads=1)
    peer = load_peer(path)

    def texts(prompt: NDArray[Any]) -> list[Iterator[int]]:
        """One for each way, and then the peer's."""
        passing = [generate(run, EMPTY_CACHE, prompt) for run in (plain.run, peer)]
        return [generate(stateful.stream().run, {}, prompt), *passing]

    *ours, expected = ([*islice(text, TOKENS)] for text in texts(PROMPT))
    for way, tokens in zip(_WAYS.values(), ours, strict=True):
        yield agreement(f"{way}: tokens", len(tokens), len(expected), tokens == expected)
    for context in CONTEXTS:
        steps = [text.__next__ for text in texts(np.resize(expected, (1, context)))]
        # The prompt and the step after it are not timed.
        step_in_turn(steps, 2)
        *mine, theirs = step_in_turn(steps, rounds)
        for way, each in zip(_WAYS.values(), mine, strict=True):
            yield speed(f"{way}: a step after {context:,} tokens", compare(each, theirs))


def _transcribe(decoder: Run, encoded: Arrays) -> list[int]:
    """The first step takes the other branch, which also fills the cache of the encoder's side."""
    own, encoders = (
        {
            f"past_key_values.{layer}.{side}.{part}": np.zeros((1, 6, 0, 64), np.float32)
            for layer in range(4)
            for part in ("key", "value")
        }
        for side in ("decoder", "encoder")
    )
    text: list[int] = []
    while len(text) < TOKENS and _WHISPER_END not in text:
        inputs: Arrays = {
            "input_ids": np.array([text[-1:] or _WHISPER_START]),
            "encoder_hidden_states": encoded["last_hidden_state"],
            "use_cache_branch": np.array([bool(text)]),
        }
        outputs = decoder(inputs | own | encoders)
        own = next_cache(own, outputs)
        if not text:
            encoders = next_cache(encoders, outputs)
        text.append(int(outputs["logits"][0, -1].argmax()))
    return text


def _whisper(rounds: int) -> Iterator[Figure]:
    folder = model_path("whisper_tiny", "")
    sound = load_peer(model_path("piper"))(speech.piper_inputs(speech.LONG))["output"]
    features = speech.whisper_inputs(sound)
    paths = folder / "encoder_model.onnx", folder / "decoder_model_merged.onnx"
    encoder, decoder = (plait.compile(path, threads=1).run for path in paths)
    peer_encoder, peer_decoder = map(load_peer, paths)

    encode, peer_encode = partial(encoder, features), partial(peer_encoder, features)
    ours = partial(_transcribe, decoder, encode())
    peer = partial(_transcribe, peer_decoder, peer_encode())
    tokens, expected = ours(), peer()
    words = {i: word for word, i in json.loads((folder / "vocab.json").read_bytes()).items()}
    heard = "".join(words.get(token, "") for token in tokens if token != _WHISPER_END)
    # The vocabulary spells a space as Ġ.
    print(f"Whisper heard: {heard.replace('Ġ', ' ').strip()}\n")
    yield agreement("tokens", len(tokens), len(expected), tokens == expected)
    yield speed("the encoder", alternate("encoder", encode, peer_encode, rounds))
    yield speed("the merged decoder, all tokens", alternate("decoder", ours, peer, rounds))


DECODE: dict[str, Benchmark] = {"smollm2": _smollm2, "whisper": _whisper}


def decode(only: str | None, rounds: int) -> None:
    print("Decoding, against ONNX Runtime, threads: 1\n")
    print_figures(DECODE, only, rounds)
