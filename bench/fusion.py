"""The tables and the plot for fusion.cpp."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from markdown import print_markdown
from native import run_native
from plait._formats import format_bytes, format_seconds

# Many short repetitions, in random order, spread each benchmark over the whole run.
DEFAULT_FLAGS = ["--benchmark_repetitions=31", "--benchmark_min_time=0.003"]
COUNTERS = [">copied", ">kernels", ">arena"]

# The median of each field, by case and then by variant.
Variant = dict[str, float]
Cases = dict[str, dict[str, Variant]]


def _measure(flags: Sequence[str]) -> Cases:
    cases: Cases = {}
    for name, runs in run_native("fusion", [*DEFAULT_FLAGS, *flags]).items():
        case, variant = name.split("/")
        fields = [field for field, value in runs[0].items() if isinstance(value, float)]
        medians = {field: median(run[field] for run in runs) for field in fields}
        cases.setdefault(case, {})[variant] = medians
    return cases


# A filter may have left out any variant.
def _time(variant: Variant | None) -> str:
    return format_seconds(variant["real_time"]) if variant else ""


def _ratio(variant: Variant | None, base: Variant | None) -> str:
    if not (variant and base):
        return ""
    ratio = variant["real_time"] / base["real_time"]
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.2f}x"


def _counters(variant: Variant | None) -> list[str]:
    if not variant:
        return [""] * len(COUNTERS)
    copied, arena = (format_bytes(int(variant[key])) for key in ("copied_bytes", "arena_bytes"))
    return [copied, str(int(variant["kernels"])), arena]


def _print_against_peers(cases: Cases) -> None:
    rows = []
    for case, variants in cases.items():
        ours, by_hand, memcpy = map(variants.get, ("plait", "by_hand", "memcpy"))
        times = map(_time, (ours, by_hand, memcpy))
        rows.append([case, *times, _ratio(ours, by_hand), _ratio(memcpy, ours), *_counters(ours)])
    ratios = [">Plait / by hand", ">memcpy / Plait"]
    print_markdown(["case", ">Plait", ">by hand", ">memcpy", *ratios, *COUNTERS], rows)


def _print_ablations(cases: Cases) -> None:
    rows = [
        [case, name, _time(variant), _ratio(variant, variants.get("plait")), *_counters(variant)]
        for case, variants in cases.items()
        for name, variant in variants.items()
        if variant.get("changed")
    ]
    if rows:
        print_markdown(["case", "variant", ">time", ">over Plait", *COUNTERS], rows)


def _print_noise(cases: Cases) -> None:
    errors = [
        abs(variant["real_time"] / variants["plait"]["real_time"] - 1)
        for variants in cases.values()
        for name, variant in variants.items()
        if variant.get("changed") == 0 and name != "plait" and "plait" in variants
    ]
    if errors:
        print(
            f"{len(errors)} other variants are the same program as Plait's. Their times differ "
            f"from its by {median(errors):.1%} at the median, and {max(errors):.1%} at most.\n"
        )


def fusion(flags: Sequence[str], plot: Path | None) -> None:
    if not (cases := _measure(flags)):
        return
    _print_against_peers(cases)
    _print_ablations(cases)
    _print_noise(cases)
    if plot:
        from plot import plot_times  # Only a plot needs matplotlib.

        times = {
            case: {name: variant["real_time"] for name, variant in variants.items()}
            for case, variants in cases.items()
        }
        plot_times(times, plot)
