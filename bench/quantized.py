"""Transformers in dynamic int8 and in 4 bits, as ONNX Runtime's own quantizers write them."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean, median

import numpy as np
import onnx

import plait
from figures import Figure, print_figures, speed
from jobs import EMPTY_CACHE, PROMPT, STATE, Arrays, Run, batches, generate, load_peer, sentences
from llama_cpp import PROGRAMS, instruction_sets, llama_bench
from models import MINILM_SHAPE, llama_cpp_program, model_path
from plait._cli.timing import time_call
from plait._comparison import relative_error
from plait._formats import format_bytes, format_seconds, format_shape
from timing import compare, step_in_turn, take_turns

PROMPT_TOKENS = 128
_LONG_PROMPT = np.resize(PROMPT, (1, PROMPT_TOKENS))
_RUNS_OF_A_BATCH = 3
_STEPS_OF_A_TURN = 16

# Two right runtimes round some activations to different steps, and then drift apart about as far
# as either is from the float model. So that one is the judge.
_ALLOWED_ERROR = 1.5


def _weight_bytes(path: Path) -> tuple[int, int]:
    """Of all the file's weights, and of those that are not tables, which a step only looks up."""
    graph = onnx.load(path).graph
    sizes = {x.name: onnx.numpy_helper.to_array(x).nbytes for x in graph.initializer}
    whole = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    return sum(sizes.values()), sum(size for name, size in sizes.items() if name in whole)


def _weights(module: plait.Module, in_file: int) -> Figure:
    held = module.report["weight_bytes"]
    ratio = f"{held / in_file:.2f} times as much"
    return Figure("weights, against the file's", format_bytes(held), format_bytes(in_file), ratio)


def _accuracy(output: str, ours: Arrays, theirs: Arrays, in_floats: Arrays) -> Figure:
    mine, peers = (relative_error(side[output], in_floats[output]) for side in (ours, theirs))
    is_wrong = not mine <= _ALLOWED_ERROR * peers
    result = f"{'over' if is_wrong else 'within'} {_ALLOWED_ERROR} times"
    label = "relative error from the float model"
    return Figure(label, f"{mine:.1e}", f"{peers:.1e}", result, is_wrong)


def _minilm(cpu: str, rounds: int) -> Iterator[Figure]:
    paths = model_path("minilm_dynamic"), model_path("minilm_free")
    peer, inputs = load_peer(paths[0]), sentences(*MINILM_SHAPE)
    build = partial(plait.compile, cpu=cpu, threads=1)
    shapes = dict.fromkeys(inputs, MINILM_SHAPE)
    ours, in_floats = (build(path, shapes=shapes) for path in paths)
    yield _weights(ours, _weight_bytes(paths[0])[0])
    sides = [ours.run, peer, in_floats.run]
    yield _accuracy("last_hidden_state", *(run(inputs) for run in sides))
    others, label = ("", ", against Plait in floats"), format_shape(MINILM_SHAPE)
    mine, *theirs = take_turns(label, [partial(run, inputs) for run in sides], rounds)
    for other, times in zip(others, theirs, strict=True):
        yield speed(label + other, compare(mine, times))

    sides = [build(paths[0]).run, peer, build(paths[1]).run]
    totals = np.zeros(len(sides))
    for batch in batches():
        calls = [partial(run, batch) for run in sides]
        # A run that compiles is slow, and the median leaves it out.
        totals += np.median(step_in_turn(calls, _RUNS_OF_A_BATCH), axis=1)
    for other, total in zip(others, totals[1:], strict=True):
        cells = format_seconds(totals[0]), format_seconds(total), f"{total / totals[0]:.2f}x"
        yield Figure(f"all batches{other}", *cells)


def _readers(size: int) -> list[Callable[[], object]]:
    """Ways to read so many bytes and do next to nothing else: in one stream, and in two."""
    whole, half, same = (b"\1" * count for count in (size, size // 2, size // 2))
    return [np.frombuffer(whole, np.uint8).max, partial(whole.find, 0), partial(half.__eq__, same)]


def _mean_time(step: Callable[[], object]) -> float:
    """With nothing between the steps, as when a text is made."""
    return mean(time_call(step) for _ in range(_STEPS_OF_A_TURN))


def _after_the_prompt(run: Run, cache: Arrays) -> Iterator[int]:
    """The first step may compile, so it is past too."""
    text = generate(run, cache, _LONG_PROMPT)
    next(islice(text, 1, None))
    return text


def _smollm2(name: str, cpu: str, rounds: int) -> Iterator[Figure]:
    path = model_path(name)
    in_file, in_a_step = _weight_bytes(path)
    ours, peer = plait.compile(path, cpu=cpu, threads=1, state=STATE), load_peer(path)
    inputs = {
        "input_ids": _LONG_PROMPT,
        "attention_mask": np.ones_like(_LONG_PROMPT),
        "position_ids": np.arange(PROMPT_TOKENS)[None],
    }
    prompts = [partial(ours.run, inputs), partial(peer, inputs | EMPTY_CACHE)]
    in_floats = load_peer(model_path("smollm2", "") / "model.onnx")(inputs | EMPTY_CACHE)
    yield _accuracy("logits", prompts[0](), prompts[1](), in_floats)
    yield _weights(ours, in_file)
    yield speed(f"a prompt of {PROMPT_TOKENS} tokens", compare(*step_in_turn(prompts, rounds)))

    texts = _after_the_prompt(ours.stream().run, {}), _after_the_prompt(peer, EMPTY_CACHE)
    steps = [text.__next__ for text in texts]
    yield speed("a step after it", compare(*step_in_turn(steps, rounds)))
    readers = _readers(in_a_step)
    turns = [
        [_mean_time(each) for each in (_after_the_prompt(ours.stream().run, {}).__next__, *readers)]
        for _ in range(rounds)
    ]
    own, *reads = zip(*turns, strict=True)
    limit = compare(own, min(reads, key=median))
    rates = (
        f"{in_a_step / seconds / 1e9:.1f} GB/s" for seconds in (limit.seconds, limit.peer_seconds)
    )
    label = f"its {format_bytes(in_a_step)} of weights, against only reading them"
    yield Figure(label, next(rates), next(rates), f"{limit.ratio():.0%}")
    if name == "smollm2_4bit":
        yield from _against_llama_cpp(ours, prompts[0], rounds)


def _against_llama_cpp(
    ours: plait.Module, prompt: Callable[[], object], rounds: int
) -> Iterator[Figure]:
    if not all(map(llama_cpp_program, PROGRAMS)):
        yield Figure("against llama.cpp", "", "", "skipped: it is not installed")
        return
    model, count = model_path("smollm2_q4_0", ".gguf"), _STEPS_OF_A_TURN
    turns = []
    for _ in range(rounds):
        reading = llama_bench(model, prompt=PROMPT_TOKENS)
        stepping = llama_bench(model, steps=count, context=PROMPT_TOKENS)
        step = _mean_time(_after_the_prompt(ours.stream().run, {}).__next__)
        turns.append((time_call(prompt), reading, step, stepping / count))
    times = list(zip(*turns, strict=True))
    yield speed("the prompt, against llama.cpp in Q4_0", compare(*times[:2]))
    yield speed("a step, against llama.cpp in Q4_0", compare(*times[2:]))
    yield Figure("llama.cpp is built for", "", " ".join(instruction_sets(model)))


QUANTIZED: dict[str, Callable[[str, int], Iterator[Figure]]] = {
    "minilm_dynamic": _minilm,
    **{name: partial(_smollm2, name) for name in ("smollm2_dynamic", "smollm2_4bit")},
}


def quantized(only: str | None, cpu: str, rounds: int) -> None:
    flags = set(re.findall(r"\b(?:avx\w*_vnni|asimddp)\b", Path("/proc/cpuinfo").read_text()))
    print("Quantized transformers, against ONNX Runtime unless a row says otherwise, threads: 1")
    print(f"Compiled for {cpu}. This CPU's dot products: {', '.join(sorted(flags)) or 'none'}\n")
    print_figures({name: partial(run, cpu) for name, run in QUANTIZED.items()}, only, rounds)
