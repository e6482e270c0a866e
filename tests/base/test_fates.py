"""A call's fate is read from its result alone, whoever stored that."""

import pytest
from langchain_core.messages import ToolMessage

from glassloop.base.fates import AnsweredByPerson, Finished, Refused, Rejected, Unknown, fate_of

NOT_RUN = {"response_metadata": {"not_run": True}}


def reviewed(decision):
    notes = {"lc_source": "hitl_interrupt_decision", "lc_data": {"decision": decision}}
    return {"additional_kwargs": notes}


@pytest.mark.parametrize(
    ("text", "fields", "fate"),
    [
        ("This call was not run: a person rejected it (no).", NOT_RUN, Rejected()),
        ("This call was not run: the limit on tool calls is reached.", NOT_RUN, Refused("limit")),
        ("This call was not run: a new message came first.", NOT_RUN, Refused("ended")),
        ("This call was not run: that tool is not offered in...", NOT_RUN, Refused("withheld")),
        ("Error: ad is not a valid tool, try one of [add].", {}, Refused("unknown_tool")),
        ("Error: invalid arguments for add.\na: Field required", {}, Refused("invalid_arguments")),
        ("Error in add: OSError: down", {}, Finished(failed=True)),
        ("Error in add: it timed out", {"response_metadata": {"outcome_unknown": True}}, Unknown()),
        ("No.", reviewed("reject"), Rejected()),
        ("I did it.", {"status": "success", **reviewed("respond")}, AnsweredByPerson()),
        ("This call was not run: a quotation.", {"status": "success"}, Finished()),
    ],
)
def test_results_of_earlier_releases_and_of_langchain(text, fields, fate):
    assert fate_of(ToolMessage(text, tool_call_id="1", **{"status": "error", **fields})) == fate
