"""A model with its inputs and the compiler's options, and the one that a seed stands for."""

import contextlib
import random
import re
from typing import NamedTuple

import onnx

import plait
from emitted_runs import random_memory_options
from onnx_fuzz.free import with_free_dimensions
from onnx_fuzz.graph import Graph
from onnx_fuzz.layers import add_layer
from onnx_fuzz.motifs import MOTIFS
from onnx_fuzz.quantized_layers import FORMS
from onnx_fuzz.rules.registry import RULES, attempt, grow
from onnx_fuzz.runtimes import Rejected, declare, every_node, model_of
from plait._onnx import random as random_operators
from plait._onnx import sequences
from plait._onnx.importer import CONVERTERS
from plait._onnx.model import operator_of

FIRST_OPSET = 7
_NOT_DRAWN = {
    "Bernoulli",  # Its function draws random numbers.
    *random_operators.CONVERTERS,
    *sequences.CONVERTERS,  # The oracle has only tensors. test_onnx_sequences.py draws these.
    "SimplifiedLayerNormalization",  # It has no schema, and is RMSNormalization.
    "com.microsoft.DynamicQuantizeLSTM",  # No probe shows how near to a step its states come.
}


class Case(NamedTuple):
    model: onnx.ModelProto
    feeds: dict
    options: dict

    @property
    def opset(self):
        return self.model.opset_import[0].version

    def operators(self):
        return {operator_of(node) for node in every_node(self.model.graph.node)}

    def __str__(self):
        text = re.sub(r"(\{[^{}\n]{200})[^{}\n]+", r"\1...", onnx.printer.to_text(self.model))
        return f"{text}\ncompiled with {self.options}"


def supported_operators():
    functions = {
        f"{schema.domain}.{schema.name}".lstrip(".")
        for schema in onnx.defs.get_all_schemas()
        if schema.has_function or schema.has_context_dependent_function
    }
    return (CONVERTERS.keys() | functions) - _NOT_DRAWN


def assemble(graph, outputs, values, opset, options):
    """The part of `graph` that `outputs` need. What it does not define becomes an input."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            nodes.insert(0, node)
            needed.update(name for inner in every_node([node]) for name in inner.input)
    constants = [tensor for tensor in graph.initializer if tensor.name in needed]
    defined = {name for node in nodes for name in node.output} | {x.name for x in constants}
    feeds = {name: x.array for name, x in values.items() if name in needed - defined}
    inputs = [declare(name, array) for name, array in feeds.items()]
    results = [declare(name, values[name].array) for name in outputs]
    kept = onnx.helper.make_graph(nodes, "fuzz", inputs, results, constants)
    return Case(model_of(kept, opset), feeds, options)


def _opsets(operator):
    newest = onnx.defs.onnx_opset_version()
    opsets = range(FIRST_OPSET, newest + 1)
    if "." in operator:
        return range(newest - 6, newest + 1) if operator.startswith("ai.") else opsets
    return [
        opset
        for opset in opsets
        if onnx.defs.has(operator, opset) and not onnx.defs.get_schema(operator, opset).deprecated
    ]


def _options(g, has_layer):
    options = {"target": "c" if g.chance(0.06) else "llvm", "threads": g.choice([1, 1, 3])}
    if g.chance(0.2):
        options["cpu"] = "generic"
    if g.chance(0.12 if has_layer else 0.04):
        options = {"emit": random_memory_options(g)}
    if g.chance(0.3):
        options["disable"] = g.sample(plait.passes(), g.choice([1, 2, 4, 12]))
    return options


def _quantized_options(g):
    """C, and a Cortex-M's above all, has arithmetic of its own for these."""
    if g.chance(0.3):
        return {"emit": random_memory_options(g)}
    options = _options(g, has_layer=False)
    return options | {"target": "c"} if "target" in options and g.chance(0.4) else options


def _free_options(g):
    if g.chance(0.2):
        return {"emit": {"target": "c", "threads": g.choice([1, 3])}}
    options = {"target": "c" if g.chance(0.06) else "llvm", "threads": g.choice([1, 2])}
    if g.chance(0.2):
        options["disable"] = g.sample(plait.passes(), g.choice([1, 2, 12]))
    return options


def random_case(seed, frees=None, quantized=False):
    """The seeds take the operators in turn, so any long run of them reaches every one.

    Unless `frees` says, about half of them look for dimensions that can be free. Every
    seventh has a quantized layer, and with `quantized` they all do.
    """
    featured = sorted(RULES)[seed % len(RULES)]
    quantized |= seed % 7 == 6
    opsets, chooser = _opsets(featured), random.Random(seed)
    if quantized:  # Opset 21 brought blocks, and the types of 4 and 16 bits.
        least = chooser.choice([11, 21, 21])
        opsets = [opset for opset in opsets if opset >= least] or opsets
    g = Graph(seed, chooser.choice(opsets))
    has_layer = g.chance(0.3) and not frees
    if quantized:
        outputs = add_layer(g, g.choices(list(FORMS), list(FORMS.values()))[0])
    else:
        outputs = add_layer(g) if has_layer else []
    grow(g, g.randint(0, 3))
    attempt(g, featured, tries=8)
    while not g.proto.node or g.chance(0.55):
        with contextlib.suppress(Rejected):
            g.choices(list(MOTIFS), list(MOTIFS.values()))[0](g)
        grow(g, g.randint(0, 3))
    grow(g, g.randint(0, 4))

    read = {name for node in every_node(g.proto.node) for name in node.input}
    outputs += [x.name for x in g.tensors if g.chance(0.01)]
    for node in g.proto.node:
        unread = [name for name in node.output if name not in read]
        outputs += g.sample(unread, g.randint(len(unread) == len(node.output), len(unread)))
        outputs += [name for name in node.output if g.chance(0.12)]
    outputs = list(dict.fromkeys(outputs))
    g.shuffle(outputs)
    options = _quantized_options(g) if quantized else _options(g, has_layer)
    case = assemble(g.proto, outputs, g.values, g.opset, options)
    is_drawn = g.chance(0.5)
    if is_drawn if frees is None else frees:
        freed = with_free_dimensions(case._replace(options=_free_options(g)), g)
        return freed if "free" in freed.options else case
    return case
