"""A rule takes the graph and an operator's name, adds a random node of it, and returns a result."""

from onnx_fuzz.runtimes import Rejected

RULES = {}
_WEIGHTS = {}


def rule(operators, weight=1, domain=""):
    def register(function):
        for name in operators.split():
            operator = f"{domain}.{name}" if domain else name
            RULES[operator], _WEIGHTS[operator] = function, weight
        return function

    return register


def attempt(g, operator, focus=None, tries=3):
    """None if every try is rejected."""
    for _ in range(tries):
        g.focus = focus
        try:
            return RULES[operator](g, operator)
        except Rejected:
            continue
    return None


def grow(g, count):
    for operator in g.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=count):
        attempt(g, operator, tries=2)
