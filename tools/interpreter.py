"""Running one piece of code in Monty, from one snapshot to the next."""

import ast
import re
import textwrap
import warnings
from dataclasses import dataclass

import pydantic_monty as monty

MAX_OUTPUT = 6000
MAX_TRACEBACK = 2000

_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_UNDONE = "Nothing from this call was kept. Try a smaller problem or a cheaper method."
_DROPPED = (
    "The code did not run: what earlier calls defined could not be restored, and is gone. "
    "Define it again, with less data."
)

# Parsing the model's code must not warn the user about, say, a backslash in it.
_FILENAME = "<glassloop sandbox>"
warnings.filterwarnings("ignore", module=_FILENAME)


@dataclass(frozen=True)
class Outcome:
    """What to tell the model, and the state from which its next call starts."""

    text: str
    snapshot: bytes
    failed: bool = False


def run_code(code: str, snapshot: bytes, max_seconds: float, max_memory_mb: int) -> Outcome:
    """Run `code` in a new worker process that starts from `snapshot`, which may be empty."""
    limits = monty.ResourceLimits(
        max_feed_duration_secs=max_seconds,
        max_total_sleep_secs=max_seconds,
        max_memory=int(max_memory_mb * 2**20),
    )
    output = _Output()
    restored = not snapshot
    try:
        with monty.Monty(max_processes=1) as pool, pool.checkout(limits=limits) as session:
            if snapshot:
                session.load_session(snapshot)
                restored = True
            try:
                value = _evaluate(session, code, output)
            except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
                if isinstance(error.exception(), TimeoutError | MemoryError):
                    raise  # Stopped in mid-operation, the session's heap cannot be trusted.
                return Outcome(output.then(_explain(error)), session.dump(), failed=True)
            text = output.then(value) or "The code ran and gave no output. Use print() to see more."
            return Outcome(text, session.dump())
    except monty.MontyError as error:
        if not restored:  # Keeping a snapshot that is too large to load would fail every call.
            return Outcome(f"{_clip(str(error))}\n{_DROPPED}", b"", failed=True)
        return Outcome(output.then(f"{_clip(str(error))}\n{_UNDONE}"), snapshot, failed=True)


class _Output:
    """The start of what the code printed."""

    def __init__(self) -> None:
        self._text = ""

    def write(self, _stream: str, text: str) -> None:
        self._text += text[: MAX_OUTPUT + 1 - len(self._text)]

    def then(self, ending: str) -> str:
        return "\n".join(part for part in (_clip(self._text).rstrip("\n"), ending) if part)


def _evaluate(session: monty.MontySession, code: str, output: _Output) -> str:
    """Run the code and return its last value as text, which is made under the same limits."""
    fenced = _FENCED.fullmatch(code)
    code = textwrap.dedent(fenced[1] if fenced else code)
    named = _name_last_value(code)
    value = session.feed_run(named or code, print_callback=output.write)
    if not named and value is None:
        return ""
    text = session.feed_run(
        f"'' if _ is None else str(_)[:{MAX_OUTPUT + 1}]",
        inputs=None if named else {"_": value},
        print_callback=output.write,
    )
    return _clip(text)


def _name_last_value(code: str) -> str | None:
    """Assign a final expression to `_`, which keeps the object itself inside the sandbox."""
    try:
        statements = ast.parse(code, _FILENAME).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None  # Monty has the last word, and knows newer syntax than some hosts.
    if not statements or not isinstance(last := statements[-1], ast.Expr):
        return None
    lines = code.encode().splitlines(keepends=True)  # Columns count bytes.
    line = lines[last.lineno - 1]
    lines[last.lineno - 1] = line[: last.col_offset] + b"_ = " + line[last.col_offset :]
    return b"".join(lines).decode()


def _explain(error: monty.MontySyntaxError | monty.MontyRuntimeError) -> str:
    traceback = error.display()
    if len(traceback) > MAX_TRACEBACK:
        traceback = error.display("type-msg")[:MAX_TRACEBACK]
    match error.exception():
        case ImportError() | NotImplementedError():
            advice = "The sandbox runs only part of Python. Write it another way, in plain code."
        case PermissionError():
            advice = "The sandbox has no files. Put the data in the code."
        case _:
            advice = "Fix the code and run it again."
    return f"{traceback}\n{advice}"


def _clip(text: str) -> str:
    if len(text) <= MAX_OUTPUT:
        return text
    return f"{text[:MAX_OUTPUT]}\n[Cut at {MAX_OUTPUT} characters. Show less at a time.]"
