"""The keys that glassloop adds to a message's `response_metadata`. Stored threads hold them."""

DURATION = "duration_s"
"""On a reply or a result: the seconds that it took."""

STOP_REASON = "stop_reason_of_turn"
"""On the reply that ends a turn early: why. (Some providers have a `stop_reason` of their own.)"""

CUT_SHORT = "cut_short"
"""Beside `STOP_REASON`, on a reply that was given up: its text is what had been streamed."""

RETURN_DIRECT = "return_direct"
"""On a result that is the turn's answer."""

NOT_RUN = "not_run"
"""On a result that stands in for a call that was never started."""

FATE = "fate"
"""On a result that is not the tool's own: "rejected", "answered", or why the call was refused."""

EDITED = "edited"
"""On a reply: the calls that a person has edited, as the model first made them."""

WITHHELD = "withheld"
"""On a reply: the calls that the model made to a tool that it was not offered in that step."""

RECOVERED = "recovered"
"""On a reply whose calls were read from its text: the name of the dialect."""

SHRUNK = "shrunk"
"""On a reply to a thread that had to be shrunk to fit: a sentence that says what was left out."""

UNKNOWN = "outcome_unknown"
"""On a result that stands in for a call that may or may not have taken effect."""

NOTICE = "notice"
"""On a reply that glassloop wrote itself, in place of an answer."""

WRAP_UP_FAILED = "wrap_up_failed"
"""On the notice that stands in for a wrap-up: why that gave no answer."""

NOTE = "note_before"
"""On a reply: the words of ours that the model was sent just before it, such as a correction or
the wrap-up prompt. Later requests have them in the same place."""

CORRECTIONS = "corrections"
"""On a reply: the replies before it that were thrown away, as `[{problem, reply, note}]`. `reply`
is an excerpt of the raw text, and `note` what the model was told, or None if it was given up on."""

RETRIES = "retries"
"""On a reply: the failed calls that were tried again before it, as `[{error, wait_s}]`."""

RAW_TEXT = "raw_text"
"""On a reply whose calls were read from its text: an excerpt of that text as it came."""

REPAIRED = "repaired"
"""On a reply: the arguments that were fitted to a tool's schema, as
`[{call_id, argument, before, after}]`. The two values are excerpts of JSON text. Where
`argument` is None, they are the whole call, whose name or JSON was mended."""

ROOM = "room"
"""Beside `SHRUNK`, for a model that does not state its window: `{model, tokens}`. The thread's
next request to that model is shrunk to as many estimated tokens."""

SANDBOX = "sandbox"
"""On a result of `python_sandbox`: the name of the state that the call left in that process."""

STEERED = "steered"
"""On a user's message that `Threads.steer` added to a turn under way."""
