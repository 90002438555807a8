"""The page of `plait explain --html`: one file that asks for no other."""

import base64
import hashlib
import sys
from collections.abc import Iterator, Sequence
from importlib import resources

from plait import _core
from plait._formats import PACKING_REASON, format_bytes
from plait._html.arena import ArenaPicture, lifetime
from plait._html.drawing import draw
from plait._html.explanation import Explanation, Kernel
from plait._html.graphs import kernel_nodes, operator_nodes, type_of
from plait._html.scratchpad import draw_scratchpad
from plait._markup import Content, Markup, count, element, join, lines, name, table
from plait._module import Port
from plait._notebook import port_table


def render_page(explanation: Explanation, title: str, settings: Sequence[str]) -> str:
    """`settings` are the options that the model was compiled with, as text."""
    files = resources.files("plait._html")
    style, script = (Markup((files / f"page.{end}").read_text("utf-8")) for end in ("css", "js"))
    # Names are escaped. If one ever were not, the browser would still refuse to act on it.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"

    sections = {
        "Summary": _summary(explanation),
        "Fusion": _fusion(explanation),
        "Arena": _arena(explanation),
    }
    if explanation.scratchpad:
        sections["Scratchpad"] = _scratchpad(explanation)
    sections["Copies"] = _copies(explanation)
    if explanation.report.get("near_misses"):
        sections["Near misses"] = _near_misses(explanation)
    sections["Kernels"] = _kernels(explanation)
    anchors = {heading: heading.lower().replace(" ", "-") for heading in sections}

    head = element(
        "head",
        Markup('<meta charset="utf-8">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        element("title", title, " · plait explain"),
        element("style", style),
    )
    header = element(
        "header",
        element("h1", name(title)),
        element("ul", (element("li", name(text)) for text in settings), class_="settings"),
        element("nav", (element("a", text, href=f"#{anchors[text]}") for text in sections)),
    )
    main = element(
        "main",
        (
            element("section", element("h2", heading), content, id=anchors[heading])
            for heading, content in sections.items()
        ),
    )
    footer = element("footer", f"Plait {_core.version}")
    body = element("body", header, main, footer, _choice_bar(), element("script", script))
    return f"<!DOCTYPE html>\n{element('html', head, body, lang='en')}\n"


def _note(*content: Content) -> Markup:
    return element("p", content, class_="note")


def _link(number: int | None) -> Markup | None:
    return element("a", f"#{number}", href=f"#k{number}") if number else None


def _summary(explanation: Explanation) -> Markup:
    inputs, outputs, report, *_ = explanation.plan
    operators = sum(map(explanation.is_computed, range(len(explanation.operators))))
    figures = {
        "operators": f"{operators:,}",
        "kernels": f"{len(explanation.kernels):,}",
        "copied": format_bytes(report["copied_bytes"]),
        "arena": format_bytes(report["arena_bytes"]),
        "weights": format_bytes(report["weight_bytes"]),
        "multiply-adds": f"{report['macs']:,}",
    }
    if report["packed_bytes"]:
        figures["packed"] = format_bytes(report["packed_bytes"])
    if "near_misses" in report:
        figures["offloaded"] = f"{report['offloaded_macs'] / max(report['macs'], 1):.1%}"
    if report.get("dma_bytes"):
        figures["DMA"] = format_bytes(report["dma_bytes"])
    tiles = (element("div", element("dt", key), element("dd", figures[key])) for key in figures)
    roles = {"input": inputs, "output": outputs}
    ports = {role: {port[0]: Port(*port) for port in each} for role, each in roles.items()}
    return join([element("dl", tiles), port_table(ports)])


def _fusion(explanation: Explanation) -> Markup:
    def figure(anchor: str, caption: str, drawing: Markup) -> Markup:
        tools = element(
            "span",
            element("button", "\N{MINUS SIGN}", data_zoom="0.7", aria_label="Zoom out"),
            element("button", "+", data_zoom="1.4", aria_label="Zoom in"),
            class_="scripted",
        )
        pane = element("div", drawing, class_="pane", tabindex=0)
        return element("figure", element("figcaption", caption, tools), pane, id=anchor)

    before = draw(operator_nodes(explanation), "The graph of operators")
    after = draw(kernel_nodes(explanation), "The graph of kernels")
    note = _note(
        "An operator has the number and colour of its kernel; choose either to see the other. ",
        element("span", "Grey", class_="key shared"),
        " ones are in several kernels. ",
        element("span", "Dashed", class_="key vanished"),
        " ones need none: they are written in place, or were simplified away. Constants are left "
        "out.",
    )
    figures = [
        figure("before", "Before: operators as imported", before),
        figure("after", "After: kernels as they run", after),
    ]
    return join([note, element("div", figures, class_="pair")])


def _arena(explanation: Explanation) -> Markup:
    carried = None
    if size := explanation.carried_bytes:
        carried = f" Not drawn: {format_bytes(size)} that carry tensors between CPU segments."
    if not explanation.buffers:
        return _note("No kernel keeps anything in the arena.", carried)
    picture = ArenaPicture(explanation)
    note = _note(
        "Each buffer covers its addresses for as long as they are live, in the colour of the "
        "kernel that first writes it. ",
        element("span", "Grey", class_="key shared"),
        " is scratch, which one kernel has to itself.",
        " Along a slope, a kernel writes its result over what it has already read."
        if picture.has_slopes
        else None,
        carried,
    )
    kernels = len(explanation.kernels)
    buffers = table(
        ["buffer", ">offset", ">bytes", "live"],
        (
            [name(each.name, 120), f"{each.offset:,}", f"{each.bytes:,}", lifetime(each, kernels)]
            for each in explanation.buffers
        ),
    )
    listed = element("summary", count(len(explanation.buffers), "buffer"))
    drawing = element("div", picture.draw(), class_="pane", tabindex=0)
    return join([note, drawing, element("details", listed, buffers)])


def _scratchpad(explanation: Explanation) -> Markup:
    uses = explanation.scratchpad
    note = _note(
        "Each tensor covers its addresses from the start of its load to the end of its store. "
        "A layer that goes tile by tile on its own counts as one call."
    )
    figures = (
        element(
            "figure",
            element("figcaption", name(memory)),
            element(
                "div",
                draw_scratchpad(memory, explanation),
                class_="pane",
                tabindex=0,
            ),
        )
        for memory in dict.fromkeys(use.memory for use in uses)
    )
    return join([note, *figures])


def _copies(explanation: Explanation) -> Markup:
    packed = explanation.report["packed_bytes"]
    packing = _note(f"Packed: {format_bytes(packed)}, {PACKING_REASON}.") if packed else None
    if not explanation.copies:
        return packing or _note("Nothing is copied.")
    rows = (
        [_link(copy.kernel), copy.op, format_bytes(copy.bytes), name(copy.reason)]
        for copy in explanation.copies
    )
    return join([table([">kernel", "operator", ">size", "reason"], rows), packing])


def _near_misses(explanation: Explanation) -> Markup:
    return table(
        ["tensor", "operator", "not taken by", "reason"],
        (
            [name(miss["name"], 120), miss["op"], name(miss["primitive"]), name(miss["reason"])]
            for miss in explanation.report["near_misses"]
        ),
    )


def _kernels(explanation: Explanation) -> Markup:
    kernels = explanation.kernels
    if not kernels:
        return _note("There are no kernels: nothing needs to be computed or moved.")
    note = _note(
        "In the order that they run; open one for its loops. Multiply-adds are counted from the "
        "CPU's finished loops, and bytes are those of the operands, weights and results."
    )
    headings = ("#", "result", "operators fused", "multiply-adds", "bytes")
    head = element("div", (element("span", text) for text in headings), class_="row head")
    return join([note, head, _kernel_rows(explanation)])


def _kernel_rows(explanation: Explanation) -> Iterator[Markup]:
    most_macs = max(kernel.macs for kernel in explanation.kernels)
    most_bytes = max(kernel.bytes for kernel in explanation.kernels)
    first_users: dict[int, int] = {}
    for kernel in explanation.kernels:
        device = element("b", f" on {kernel.device}") if kernel.device != "cpu" else None
        summary = element(
            "summary",
            element("span", kernel.number, class_=f"key {explanation.hues[kernel.number]}"),
            element("span", name(kernel.name, 80), class_="result"),
            element("span", " + ".join(kernel.ops), device, class_="ops"),
            _bar(f"{kernel.macs:,}", kernel.macs, most_macs),
            _bar(format_bytes(kernel.bytes), kernel.bytes, most_bytes),
            class_="row",
        )
        first_user = first_users.setdefault(kernel.listing, kernel.number)
        yield element(
            "details",
            summary,
            element("div", _kernel_body(explanation, kernel, first_user), class_="body"),
            id=f"k{kernel.number}",
            data_kernels=kernel.number,
            data_loops=f"k{first_user}",
        )


def _bar(text: str, value: int, most: int) -> Markup:
    if not value:
        return element("span")
    return element("span", text, class_="bar", style=f"--share: {value / most:.1%}")


def _kernel_body(explanation: Explanation, kernel: Kernel, first_user: int) -> Iterator[Markup]:
    operators = [explanation.operators[position] for position in kernel.operators]
    tables = []
    if operators:
        rows = ([each.op, name(each.name), type_of(each)] for each in operators)
        tables.append(table(["operator", "tensor", "type"], rows))
    if kernel.arguments:
        arguments = ([parameter, name(buffer)] for parameter, buffer in kernel.arguments)
        tables.append(table(["parameter", "buffer"], arguments))
    yield element("div", tables, class_="tables")
    if first_user == kernel.number:
        listing = explanation.listings[kernel.listing].rstrip("\n").split("\n")
        yield element("pre", lines(listing, sys.maxsize))
    else:
        yield _note("It shares the loops of ", _link(first_user), ".")


def _choice_bar() -> Markup:
    """page.js fills it in."""
    return element(
        "aside",
        element("button", "←", data_step=-1, aria_label="Previous kernel"),
        element("button", "→", data_step=1, aria_label="Next kernel"),
        element("output"),
        (element("a", text, href=f"#{text.lower()}") for text in ("Fusion", "Arena")),
        element("a", "Loops", id="loops"),
        element("button", "\N{MULTIPLICATION SIGN}", id="clear", aria_label="Choose none"),
        id="choice",
        hidden="",
    )
