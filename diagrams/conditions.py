"""A condition in a function's source, as the words for an edge. It is whole, or left out."""

import ast
import copy

When = tuple[str, ...]
"""The conditions around a piece of code, from the outermost in. None at all is `OTHERWISE`."""

OTHERWISE = "otherwise"
MAX_LENGTH = 100
_ON_ERROR = "on error"
_UNDERSTOOD = ("state", "self")


def condition(syntax: ast.AST) -> str:
    """The words for the body of an `if`, a `case` or an `except`. Other syntax has none."""
    match syntax:
        case ast.If(test=test) | ast.IfExp(test=test):
            return holds(test)
        case ast.match_case(pattern=ast.MatchAs(pattern=None), guard=guard):
            return holds(guard) if guard else ""
        case ast.match_case(pattern=pattern, guard=guard):
            return f"case {ast.unparse(pattern)}" + (f" {holds(guard)}" if guard else "")
        case ast.ExceptHandler():
            return _ON_ERROR
    return ""


def worded(when: When) -> str:
    """All the conditions if they fit, or else the nearest if that does."""
    if not when:
        return OTHERWISE
    if _ON_ERROR in when[:-1]:
        return f"{_ON_ERROR} {worded(when[when.index(_ON_ERROR) + 1 :])}".strip()
    tests = [one.removeprefix("if ") for one in when if one.startswith("if ")]
    joined = "if " + " and ".join(f"({test})" if " or " in test else test for test in tests)
    options = [joined, when[-1]] if len(tests) == len(when) > 1 else [when[-1]]
    return next((words for words in options if len(words) <= MAX_LENGTH), "")


def holds(test: ast.expr) -> str:
    return f"if {ast.unparse(_WithoutState().visit(copy.deepcopy(test)))}"


class _WithoutState(ast.NodeTransformer):
    """Turns `state["a"].get("b", 0)` into `a.b`."""

    def visit(self, node: ast.AST) -> ast.AST:
        match self.generic_visit(node):
            case ast.Subscript(owner, ast.Constant(str(key))) | ast.Call(
                ast.Attribute(owner, "get"), [ast.Constant(str(key)), *_]
            ) if key.isidentifier():
                node = ast.Attribute(owner, key)
        match node:
            case ast.Attribute(ast.Name(name), key) if name in _UNDERSTOOD and key != "get":
                return ast.Name(key)
        return node
