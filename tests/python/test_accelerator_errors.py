"""A mistake in a description is an error that names the file and the field."""

import re

import onnx
import pytest

import emitted
import plait
from offloaded import TARGETS, run, samples
from onnx_models import Builder
from plait import ops
from plait._cli import main
from plait._errors import InternalError

A, B = samples((4, 5), (5, 6))
DESCRIPTION = """\
from plait import te
from plait.accelerator import Accelerator, Memory, Primitive
MOVE = "move($offset, $stride, $host, $host_stride, $rows, $row_bytes);"
spad = Memory("spad", 4096, load=MOVE, store=MOVE, wait="wait();")
p = Primitive("mm")
M, N, K = p.sizes("M N K")
a = p.operand("a", (M, K), "float32")
b = p.operand("b", (K, N), "float32")
k = p.reduce_axis(K)
p.result("c", (M, N), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
p.limit(K <= 64)
p.call("mm($a, $b, $c, $M, $N, $K);")
accelerator = Accelerator("npu", [p], headers=["mm.h"])
"""
HEADER = """\
static inline void mm(const float *a, const float *b, float *c, int m, int n, int k) {
  for (int i = 0; i < m * n; ++i) {
    c[i] = 0;
    for (int p = 0; p < k; ++p) c[i] += a[i / n * k + p] * b[p * n + i % n];
  }
}
void missing_function(void);
"""
OPERAND, TERM, END = '(M, K), "float32"', "a[i, k] * b[k, j]", "axis=k))"
SUM, LIMIT = f"te.sum({TERM}, axis=k)", "p.limit(K <= 64)"


def option(text):
    return OPERAND, f"{OPERAND}, {text}"


# What is replaced, by what, and what the message must then name.
ON_THEIR_LINE = {
    "syntax": (LIMIT, "p.limit(K <= 64))", "unmatched"),
    "an undefined name": (LIMIT, "p.limit(Q <= 64)", "NameError.*Q"),
    "a misspelt option": (*option("aling=4"), "aling"),
    "a primitive's name": ('"mm")', '"m m")', "name"),
    "a name twice": ('operand("b"', 'operand("a"', "operand 'a'.*twice"),
    "a size twice": ('"M N K"', '"M N N"', "sizes.*'N'"),
    "a dtype": (OPERAND, '(M, K), "float33"', "operand 'a'.*float33"),
    "a shape that is one size": (OPERAND, 'M, "float32"', "operand 'a'.*shape"),
    "a negative extent": (OPERAND, '(M, -1), "float32"', "operand 'a'.*-1"),
    "a fractional extent": (OPERAND, '(M, 2.5), "float32"', "operand 'a'.*shape"),
    "a comparison as an extent": (OPERAND, '(M, K < 2), "float32"', "operand 'a'"),
    "another primitive's size": (
        OPERAND,
        '(M, *Primitive("q").sizes("Z")), "float32"',
        "operand 'a'.*Z",
    ),
    "align of 3": (*option("align=3"), "operand 'a'.*align"),
    "align of 128": (*option("align=128"), "operand 'a'.*align"),
    "padding as text": (*option("padding='same'"), "operand 'a'.*padding"),
    "a row stride that is a number": (*option("row_stride=16"), "operand 'a'.*row_stride"),
    "a memory by name": (*option("memory='spad'"), "operand 'a'.*memory"),
    "a layout as text": (*option("layout='NHWC'"), "operand 'a'.*layout"),
    "a layout of the wrong rank": (*option("layout=lambda i: (i,)"), "operand 'a'.*layout"),
    "a layout that drops an axis": (*option("layout=lambda i, k: (i,)"), "operand 'a'.*layout"),
    "a layout that loses elements": (
        *option("layout=lambda i, k: (i // 4, k, i % 2)"),
        "operand 'a'.*layout",
    ),
    "a layout that folds axes": (*option("layout=lambda i, k: (i + k,)"), "operand 'a'.*layout"),
    "too few subscripts": (TERM, "a[i] * b[k, j]", "result 'c'.*'a'"),
    "too few axes": ("lambda i, j:", "lambda i:", "result 'c'.*function"),
    "mixed dtypes": (TERM, "a[i, k].astype('int8') * b[k, j]", "result 'c'.*int8"),
    "a second result": (LIMIT, "p.result('d', (M,), lambda i: a[i, 0])", "result 'd'"),
    "a limit that is a bool": ("K <= 64", "True", "limit.*condition"),
    "a limit that is a size": ("K <= 64", "K", "limit"),
    "a limit on data": ("K <= 64", "a[0, 0] > 0", "limit"),
    "a limit on an axis": ("K <= 64", "k < 4", "limit"),
    "an unknown name in the call": ("$K)", "$depth)", r"call.*\$depth"),
    "a bare dollar": ("$K)", "$ K)", r"call.*\$"),
    "a memory of no bytes": ("4096", "0", "memory 'spad'.*nbytes"),
    "a transfer that ignores a field": ("load=MOVE", "load='move($host);'", r"load.*\$offset"),
    "an unknown name in a wait": ("wait();", "wait($tag);", r"wait.*\$tag"),
    "the name cpu": ('"npu"', '"cpu"', "accelerator 'cpu'"),
    "one primitive for a list": ("[p]", "p", "primitives"),
    "one header for a list": ('["mm.h"]', '"mm.h"', "headers"),
    "a header in brackets": ('"mm.h"', '"<mm.h>"', "headers"),
    "a missing source": ("headers=", "sources=['gone.c'], headers=", r"gone\.c.*sources"),
    "a missing folder": ("headers=", "include_dirs=['gone'], headers=", "gone.*include_dirs"),
}
# These may show only once the description is complete.
ANYWHERE = {
    "no accelerator": ("accelerator =", "npu =", "accelerator = .*npu"),
    "no primitives": ("[p]", "[]", "primitive"),
    "a primitive twice": ("[p]", "[p, p]", "'mm'"),
    "no call": ("p.call", "str", "'mm'.*call"),
    "no result": ("p.result(", "p.workspace('c', 4), (", "'mm'.*result"),
    "a call without the result": ("$c", "0", "'mm'.*call"),
    "a size that nothing fixes": (
        'p.call("mm(',
        'p.sizes("Z"); p.call("f($Z); mm(',
        "'mm'.*Z",
    ),
    "an operand that is not read": (TERM, "a[i, k]", "'mm'.*'b'"),
    "two reductions": (SUM, f"{SUM} + te.max(a[i, k], axis=k)", "'mm'.*reduction"),
    "an axis that is not reduced": (SUM, TERM, "'mm'.*'?k'?"),
    "an operand read in two ways": (TERM, f"{TERM} * a[j, k]", "'mm'.*'a'"),
    "a subscript with two result axes": (TERM, "a[i + j, k] * b[k, j]", "'mm'.*'a'"),
    "a subscript that is not linear": (TERM, "a[i * i, k] * b[k, j]", "'mm'.*'a'"),
    "a tensor of a graph": (TERM, f"{TERM} * te.placeholder((1,), name='t')[0 * i]", "'mm'.*'t'"),
    "padding that is a size": (*option("padding=M.astype('float32')"), "'a'.*padding"),
    "a row stride that is an extent": (*option("row_stride=K"), "'mm'.*row_stride.*'K'"),
    "accumulating an epilogue": (END, "axis=k) + 1, accumulates=True)", "'c'.*accumulates"),
    "accumulating by a size": (END, "axis=k), accumulates=K)", "'c'.*accumulates"),
}


@pytest.fixture
def describe(tmp_path):
    def write(old="", new=""):
        assert old in DESCRIPTION
        (tmp_path / "mm.h").write_text(HEADER)
        (tmp_path / "npu.py").write_text(DESCRIPTION.replace(old, new, 1))
        return tmp_path / "npu.py"

    return write


def refusal(accelerator, **options):
    with pytest.raises(plait.Error) as raised:
        plait.compile(emitted.graph_of(ops.matmul, A, B), accelerator=accelerator, **options)
    assert not isinstance(raised.value, InternalError)
    return str(raised.value)


def test_the_description_is_right_without_a_mistake(describe):
    assert run(ops.matmul, [A, B], A @ B, describe()).devices == ["npu"]


def test_a_variable_can_be_named(describe):
    path = describe("accelerator =", "other =")
    assert run(ops.matmul, [A, B], A @ B, f"{path}:other").devices == ["npu"]
    assert re.search("third.*other", refusal(f"{path}:third"))


@pytest.mark.parametrize("name", ON_THEIR_LINE)
def test_a_mistake_names_the_file_the_line_and_the_field(describe, name):
    old, new, field = ON_THEIR_LINE[name]
    path = describe(old, new)
    line = DESCRIPTION[: DESCRIPTION.index(old)].count("\n") + 1
    assert re.match(rf"{re.escape(str(path))}:{line}: .*{field}", refusal(path))


@pytest.mark.parametrize("name", ANYWHERE)
def test_a_mistake_in_the_whole_names_the_file_and_the_field(describe, name):
    old, new, field = ANYWHERE[name]
    path = describe(old, new)
    assert re.match(rf"{re.escape(str(path))}:.*{field}", refusal(path))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        ("$K);", "$K) undeclared_word;", "undeclared_word"),
        ('"mm.h"', '"gone.h"', "gone.h"),
        ("$K);", "$K); missing_function();", "missing_function"),
        ("headers=", "libraries=['gone'], headers=", "gone"),
    ],
    ids=["syntax", "header", "symbol", "library"],
)
def test_calls_that_do_not_build_name_the_file_and_the_cause(describe, target, old, new, field):
    path = describe(old, new)
    message = refusal(path, target=target)
    assert str(path) in message
    assert field in message


@pytest.mark.parametrize(
    ("accelerator", "expected"),
    [("gone.py", "gone.py.*no such file"), ("cmsis", "'cmsis'.*cmsis-nn"), (3, "accelerator")],
)
def test_what_is_not_a_description_is_refused(accelerator, expected):
    assert re.search(expected, refusal(accelerator))


@pytest.mark.parametrize("command", ["explain", "run", "compile -o out"])
def test_the_command_line_explains_a_mistake(describe, tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    builder = Builder()
    onnx.save(builder.model(builder.node("MatMul", builder.input(A), B)), "net.onnx")
    describe(*option("align=3"))
    assert main([*command.split(), "net.onnx", "--accelerator", "npu.py"]) == 1
    printed = capsys.readouterr()
    assert re.search(r"npu\.py:7: .*operand 'a'.*align", " ".join(printed.err.split()))
    assert "Traceback" not in printed.err
    assert not (tmp_path / "out").exists()
