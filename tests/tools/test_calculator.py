import pytest
from langchain_core.tools import ToolException

from glassloop.tools import calculator


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        ("2 + 3 * 4", "14"),
        ("2^3 + 1", "9"),
        ("2 * 3^2", "18"),
        ("-2^2", "-4"),
        ("6 × 7 ÷ 2 − 1", "20"),
        ("6 x 7", "42"),
        ("（１＋２）＊３", "9"),
        ("3² + 2⁻¹", "9.5"),
        ("√16 + √(4 + 5)", "7"),
        ("5!", "120"),
        ("0.1 + 0.2", "0.3"),
        ("1 / 3", "0.333333333333333"),
        ("0 * -1.5", "0"),
        ("7 // 2 + 7 % 4 + 7%4", "9"),
        ("2**100", "1267650600228229401496703205376"),
        ("1.5e300 * 2", "3e+300"),
        ("5000000^2", "25000000000000"),
        ("1^(10^100)", "1"),
        ("math.sqrt(2) * SQRT(2)", "2"),
        ("cos(π) + ln(e) + log(8, 2)", "3"),
        ("round(2.5)", "3"),
        ("round(2.675, ndigits=2)", "2.68"),
        ("round(1250, -2)", "1300"),
        ("mean([1, 2, 6]) + max(1, 2) + sum((1, 2))", "8"),
        ("comb(52, 5) + factorial(6 / 2)", "2598966"),
        (" 1 +\n 1 = ", "2"),
        (42, "42"),
    ],
)
def test_it_returns_just_the_number(expression, answer):
    assert calculator.invoke({"expression": expression}) == answer


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("9**9**9", "too large"),
        ("pow(9, 9^9)", "too large"),
        ("10^3000 * 10^3000", "too large"),
        ("factorial(10^9)", "too large"),
        ("perm(10^9)", "too large"),
        ("comb(10^3000, 3000)", "too large"),
        ("1e308 * 10", "too large"),
        ("round(1, -10^9)", "cannot be worked out"),
        ("1 / 0", "divides by zero"),
        ("sqrt(-1)", "cannot be worked out"),
        ("(-8)^0.5", "not a real number"),
        ("sqrt", "not a real number"),
        ("1,000 + 5", "comma"),
        ("2,5 * 2", "comma"),
        ("sum(1,200, 3,400)", "comma"),
        ("15% of 200", "percentage"),
        ("50% + 10", "percentage"),
        ("200 * 15%", "percentage"),
        ("1½", "slash"),
        ("price * 2", "price has no value"),
        ("root(4)", "no function root.*sqrt"),
        ("", "not arithmetic"),
        ("x = 2", "not arithmetic"),
        ("1; 2", "not arithmetic"),
        ("2 + 3 # 4", "not arithmetic"),
        ("'a' * 9", "not arithmetic"),
        ("[1] * 9", "not arithmetic"),
        ("pi.real", "not arithmetic"),
        ("1 << 9", "not arithmetic"),
        ("-" * 1500 + "1", "nested too deeply"),
        ("1+" * 1001, "over 2000 characters"),
    ],
    ids=lambda value: value[:24],
)
def test_a_refusal_says_why(expression, reason):
    with pytest.raises(ToolException, match=reason):
        calculator.invoke({"expression": expression})
