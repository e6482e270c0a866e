"""Thirty tasks, six of each kind. The last two of a kind are held out of prompt tuning."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from task_tools import NOTES, OFFICE, SHOP, TRAVEL

TUNED_PER_KIND = 4

KINDS = {
    "one call": [
        (TRAVEL, "What is the weather like in Lisbon?", ["23"]),
        (TRAVEL, "How many yen do I get for 25 dollars?", ["3,?500"]),
        (OFFICE, "Which team does Mira work in?", ["Billing"]),
        (NOTES, "What is the wifi password? It is in wifi.txt.", ["otter-942"]),
        (SHOP, "How much does the lamp cost?", ["58"]),
        (OFFICE, "Book the room Birch at 15 and give me the confirmation number.", ["5015"]),
    ],
    "several": [
        (TRAVEL, "What is the temperature in Oslo, and in Cairo?", ["-7", "36"]),
        (TRAVEL, "When is the next train to Porto, and what is 50 dollars in euros?",
         ["0?9:42", "40"]),
        (SHOP, "Tell me the prices of the kettle, the lamp and the blanket.", ["34", "58", "46"]),
        (NOTES, "What does todo.md say, and what is 127 times 43?", ["plumber", "5,?461"]),
        (OFFICE, "Which teams are Tomas and Ingrid in?", ["Platform", "Research"]),
        (SHOP, "Where is the parcel TRK-53, and how many kettles are in stock?", ["Ghent", "12"]),
    ],
    "chain": [
        (OFFICE, "How many days off does Mira have left?", ["11"]),
        (SHOP, "Where is the parcel of order A-1001 right now?", ["Leipzig"]),
        (OFFICE, "What is the weather in the city where Ingrid works?", ["29|thunderstorms"]),
        (NOTES, "Read index.txt and follow it to find the door code.", ["7351"]),
        (SHOP, "What is the price of the product in order A-1002?", ["58"]),
        (OFFICE, "Which team is Mira's manager in?", ["Platform"]),
    ],
    "tool error": [
        (SHOP, "Which product is in order 1002?", ["lamp"]),
        (NOTES, "What is on my to-do list? I think the file is todo.txt.", ["plumber"]),
        (TRAVEL, "When does the next train to Sintra leave? A bus will do if there is none.",
         ["11:37"]),
        (OFFICE, "Book Cedar at 10, or any free room. What is the confirmation number?", ["5010"]),
        (NOTES, "Read the file wifi.md and tell me the password.", ["otter-942"]),
        (SHOP, "What is the tracking code of order 1001?", ["TRK-88"]),
    ],
    "no tool": [
        (TRAVEL, "What is the capital of France?", ["Paris"]),
        (SHOP, "Hello! My name is Priya. Please greet me by name.", ["Priya"]),
        (OFFICE, "What is the opposite of the word 'hot'?", ["cold"]),
        (NOTES, "Who wrote Romeo and Juliet?", ["Shakespeare"]),
        (TRAVEL, "Which planet is known as the red planet?", ["Mars"]),
        (SHOP, "How do you say 'thank you' in Spanish?", ["gracias"]),
    ],
}  # fmt: skip

ROUTES = {
    "one call": ["get_weather", "convert_dollars", "find_employee", "read_file", "product_info",
                 "book_room"],
    "several": ["get_weather", "next_train convert_dollars", "product_info", "read_file multiply",
                "find_employee", "track_parcel product_info"],
    "chain": ["find_employee days_off_left", "get_order track_parcel", "find_employee get_weather",
              "read_file", "get_order product_info", "find_employee"],
    "tool error": ["get_order", "read_file", "next_train? next_bus", "book_room", "read_file",
                   "get_order"],
    "no tool": [""] * 6,
}  # fmt: skip
"""The tools that each task needs. One with a question mark is fair to try, and not needed."""

_MARKUP = re.compile(r"</?tool_call>|\"arguments\"\s*:")


@dataclass(frozen=True)
class Task:
    name: str
    kind: str
    held_out: bool
    route: Sequence[str]
    tools: Sequence[Callable]
    question: str
    facts: Sequence[str]
    """Patterns that the answer must hold, each as a whole word or number."""

    def is_solved(self, answer: str, calls: int) -> bool:
        """The facts are there, no markup is, and tools were used only if they were needed."""
        if _MARKUP.search(answer) or bool(calls) == (self.kind == "no tool"):
            return False
        return all(re.search(rf"(?<!\w)(?:{fact})(?!\w)", answer, re.I) for fact in self.facts)

    def unasked(self, called: Sequence[str]) -> int:
        """How many calls were of a tool that the task has no use for."""
        return sum(name not in self.route and f"{name}?" not in self.route for name in called)

    def skips_a_tool(self, called: Sequence[str]) -> bool:
        return any(name not in called for name in self.route if not name.endswith("?"))


TASKS = [
    Task(f"{kind.replace(' ', '-')}-{number}", kind, number > TUNED_PER_KIND, route.split(), *row)
    for kind, rows in KINDS.items()
    for number, (route, row) in enumerate(zip(ROUTES[kind], rows, strict=True), 1)
]
