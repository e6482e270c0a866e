"""Make docs/run.png: the page of a run, in the Chromium on PATH.

The models are scripted, with made-up delays and estimated tokens. The graph and tools are real.
"""

import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from playwright.sync_api import sync_playwright

from glassloop import Limits, ScriptedModel, as_tool, create_agent, draw
from glassloop.tools.bookshop import late_fee, member_events, search_stock, store_info

SCREENSHOT = Path(__file__).resolve().parent.parent / "docs" / "run.png"
THREAD = "scripted-bookshop"


def reserve(title: str, copies: int) -> str:
    """Put copies of a book aside for the customer."""
    time.sleep(0.15)
    return f"{copies} × {title} put aside until Saturday."


def says(text: str, *calls: tuple[str, dict[str, Any]], thinking: str = "") -> Any:
    def reply(sent: list[BaseMessage]) -> AIMessage:
        message = AIMessage(
            text,
            tool_calls=[
                {"name": name, "args": args, "id": f"call_{len(sent)}_{name}"}
                for name, args in calls
            ],
            additional_kwargs={"reasoning_content": thinking} if thinking else {},
        )
        read, written = count_tokens_approximately(sent), count_tokens_approximately([message])
        time.sleep(0.2 + written / 100)
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        return message.model_copy(update={"usage_metadata": usage})

    return reply


def bookshop() -> Any:
    """An agent whose thread has a nested agent, a failure, an approval and a stop."""
    clerk = [
        says("", ("late_fee", {"books": 2, "days": -3})),
        says("", ("late_fee", {"books": 2, "days": 3})),
        says("The customer owes $3.00."),
    ]
    accounts = create_agent(ScriptedModel(clerk), [late_fee], name="accounts", record=True)
    seller = [
        says(
            "", ("search_stock", {"title": "Dune"}), ("accounts", {"task": "2 books, 3 days late."})
        ),
        says(
            '<tool_call>{"name": "reserve", "arguments": {"title": "Dune", "copies": 1}}'
            "</tool_call>",
            thinking="Dune is in stock and the fee is settled, so I can put a copy aside.",
        ),
        says("A copy of Dune is put aside until Saturday, and you owe $3.00."),
        *(says("", ("search_stock", {"title": "Dune Messiah II"[:n]})) for n in (12, 13, 15)),
        says("I found only Dune itself, and could not find its sequel."),
    ]
    agent = create_agent(
        ScriptedModel(seller),
        [search_stock, store_info, member_events, reserve, as_tool(accounts)],
        system_prompt="You are the assistant of a bookshop. Use the tools to answer.",
        limits=Limits(max_steps=3),
        approve=["reserve"],
        recover_calls=True,
        record=True,
        checkpointer=InMemorySaver(),
    )
    config: Any = {"configurable": {"thread_id": THREAD}}
    agent.invoke("Put Dune aside for me. And what do I owe for 2 books, 3 days late?", config)
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    agent.invoke("Do you have the sequel too?", config)
    return agent


def main() -> None:
    if not (chromium := shutil.which("chromium")):
        raise SystemExit("This needs chromium on PATH.")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = draw(bookshop(), Path(folder, "run.html"), thread=THREAD)
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1440, "height": 900}, device_scale_factor=1.5)
        page.goto(file.as_uri())
        page.get_by_role("treeitem").filter(has_text="recovered").click()
        page.screenshot(path=SCREENSHOT)
    print(SCREENSHOT)


if __name__ == "__main__":
    main()
