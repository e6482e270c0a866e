"""The `calculator` tool."""

import ast
import math
import operator
import re
import statistics
import string
import unicodedata
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context
from fractions import Fraction
from typing import Annotated, Any

import simpleeval  # type: ignore[import-untyped]
from langchain_core.tools import ToolException, tool
from pydantic import Field

Number = int | Fraction | float

MAX_LENGTH = 2000
MAX_DIGITS = 4000

_TOO_LARGE = 10**MAX_DIGITS
_COMMA = (
    "A comma only separates a function's arguments. Write numbers as 1234.5, "
    "and send one expression at a time."
)
_EXAMPLE = "Write one expression of numbers, such as (2 + 3) * sqrt(16) / 2^3."


@tool
def calculator(
    expression: Annotated[
        str, Field(description="For example: (12.5 + 3) * 2^4", coerce_numbers_to_str=True)
    ],
) -> str:
    """Work out a math expression and return the number.

    Knows + - * / ^ %, pi, e, and functions such as sqrt, round, log, sin, factorial and mean.
    Angles are in radians. Use numbers only: no units, variables or thousands separators.
    """
    if len(expression) > MAX_LENGTH:
        raise ToolException(f"The expression is over {MAX_LENGTH} characters. Work in parts.")
    try:
        source = _as_python(expression)
        evaluator = simpleeval.SimpleEval(_OPERATORS, _FUNCTIONS, _CONSTANTS)
        return _format(evaluator.eval(source, _parse(source)))
    except ZeroDivisionError:
        problem = "That divides by zero. Check the divisor."
    except OverflowError:
        problem = "The result is too large. Try its logarithm, such as 500 * log10(2) for 2^500."
    except (RecursionError, MemoryError):
        problem = "The expression is nested too deeply. Work in parts."
    except simpleeval.FunctionNotDefined as error:
        problem = f"There is no function {error.func_name}. Use: {', '.join(_FUNCTIONS)}."
    except simpleeval.NameNotDefined as error:
        problem = f"{error.name} has no value. Put a number in its place."
    except (SyntaxError, simpleeval.InvalidExpression):
        problem = f"That is not arithmetic. {_EXAMPLE}"
    except (ArithmeticError, TypeError, ValueError) as error:
        problem = f"That cannot be worked out ({error}). Check each function's arguments."
    raise ToolException(problem)


def _as_python(expression: str) -> str:
    """Rewrite what people type, such as `2^3 ÷ √4`, in Python's notation."""
    text = re.sub("⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+", r"**\g<0>", expression)
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split()).strip("`=? ")
    text = text.replace("^", "**").replace("math.", "").replace("π", "pi")
    text = text.translate(str.maketrans("×·⋅÷−–⁄", "***/--/"))
    text = re.sub(r"(?<=[\d)]) x (?=[\d(])", " * ", text)
    text = re.sub(r"√ ?([\w.]+)", r"sqrt(\1)", text).replace("√", "sqrt")
    text = _with_factorials(text)
    if re.search(r"\d%[-+]|\d% [-+]|% ?([*/),]|of|$)", text):
        raise ToolException("% is the remainder. Write a percentage as a fraction: 0.15 * 200.")
    if re.search(r"\d,0\d\d\b", text) or (", " in text and re.search(r"\d,\d{3}\b", text)):
        raise ToolException(_COMMA)  # Python would read sum(1,200, 3,400) as four numbers.
    if re.search("[¼-¾⅐-⅞]", expression):
        raise ToolException("Write fractions with a slash, such as (1 + 1/2).")
    return text


def _with_factorials(text: str) -> str:
    """`5!` and `(2 + 3)!` as calls. `5!!` means something else, and is left to fail."""
    while found := re.search(r"\)!(?![!=])", text):
        start = end = found.start() + 1
        while start and (start == end or text.count("(", start, end) < text.count(")", start, end)):
            start -= 1
        before = text[:start].rstrip(string.ascii_lowercase + string.digits)  # a function's name
        text = f"{before}factorial({text[len(before) : end]}){text[end + 1 :]}"
    return re.sub(r"(?<![\w.])(\d+)!", r"factorial(\1)", text)


def _parse(source: str) -> ast.expr:
    """Parse an expression in which every value is a number. Decimals become exact fractions."""
    if "#" in source:  # Python would drop the rest as a comment.
        raise SyntaxError
    tree = ast.parse(source, mode="eval").body
    for node in ast.walk(tree):
        match node:
            case ast.Call(args=[ast.List(elts=items) | ast.Tuple(elts=items)]):
                node.args = items  # mean([1, 2]) is mean(1, 2).
    for node in ast.walk(tree):
        match node:
            case ast.Tuple():
                raise ToolException(_COMMA)
            case ast.Constant(value=value) if type(value) not in (int, float):
                raise SyntaxError
            case ast.Constant(value=float(value)) if math.isfinite(value):
                node.value = Fraction(repr(value))  # type: ignore[assignment]
            case ast.expr() if not isinstance(node, _ARITHMETIC):
                raise SyntaxError
    return tree


def _format(value: Number) -> str:
    if isinstance(value, int):
        return str(value)
    if isinstance(value, Fraction):
        value = float(value)
    if not isinstance(value, float):
        raise ToolException(f"The result is not a real number. {_EXAMPLE}")
    if not math.isfinite(value):
        raise OverflowError
    if value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    return f"{value:.15g}"  # Drops the noise in sqrt(2)^2.


def _as_shown(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that jumps at whole numbers, where a float's noise would change the result."""

    def exact(number: Number) -> Number:
        return Fraction(_format(number)) if isinstance(number, float) else number

    return lambda *args, **kwargs: function(*map(exact, args), **kwargs)


def _bounded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Refuse a huge result, and round an endless fraction, so that no later step is slow."""

    def call(*args: float, **kwargs: float) -> Any:
        result = function(*args, **kwargs)
        if abs(result) >= _TOO_LARGE:
            raise OverflowError
        is_endless = isinstance(result, Fraction) and result.denominator >= _TOO_LARGE
        return float(result) if is_endless else result

    return call


def _divide(dividend: Number, divisor: Number) -> Number:
    return (Fraction(dividend) if isinstance(dividend, int) else dividend) / divisor


def _power(base: Any, exponent: Any) -> Any:
    if abs(base) > 1 and exponent * math.log10(abs(base)) > MAX_DIGITS:
        raise OverflowError
    if isinstance(base, int | Fraction):
        digits = abs(exponent) * math.log10(max(abs(base.numerator), base.denominator))
        if digits > MAX_DIGITS:
            return float(base) ** exponent
        if exponent < 0:
            return Fraction(base) ** exponent
    return base**exponent


def _counting(function: Callable[..., int]) -> Callable[..., int]:
    """Refuse a count whose last argument alone would make it slow."""

    def call(*args: float) -> int:
        if args and (args[-1] > MAX_DIGITS or args[-1] * math.log10(abs(args[0]) + 1) > 10**5):
            raise OverflowError
        return function(*(int(n) if n == int(n) else n for n in args))

    return call


def _round(number: Number, ndigits: int = 0) -> Number:
    """Round halves away from zero, as taught at school. Python's `round(2.5)` is 2."""
    context = Context(prec=MAX_DIGITS, rounding=ROUND_HALF_UP)
    exact = context.divide(*Fraction(number).as_integer_ratio())
    rounded = context.quantize(exact, context.scaleb(1, -ndigits))
    return int(rounded) if ndigits <= 0 else Fraction(rounded)


_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.Call, ast.Name, ast.Constant)
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}
_OPERATORS = {
    ast.Add: _bounded(operator.add),
    ast.Sub: _bounded(operator.sub),
    ast.Mult: _bounded(operator.mul),
    ast.Pow: _bounded(_power),
    ast.Div: _bounded(_divide),
    ast.FloorDiv: _bounded(_as_shown(operator.floordiv)),
    ast.Mod: _bounded(_as_shown(operator.mod)),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FROM_MATH = (
    *("sqrt", "cbrt", "exp", "log", "log2", "log10", "gcd", "hypot"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh"),
    *("degrees", "radians"),
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _FROM_MATH},
    **{name: _bounded(_counting(getattr(math, name))) for name in ("factorial", "comb", "perm")},
    **{name: _as_shown(getattr(math, name)) for name in ("floor", "ceil", "trunc")},
    "lcm": _bounded(math.lcm),
    "pow": _bounded(_power),
    "ln": math.log,
    "abs": abs,
    "round": _as_shown(_round),
    "min": lambda *numbers: min(numbers),
    "max": lambda *numbers: max(numbers),
    "sum": _bounded(lambda *numbers: sum(numbers)),
    "mean": lambda *numbers: statistics.mean(numbers),
    "median": lambda *numbers: statistics.median(numbers),
}
