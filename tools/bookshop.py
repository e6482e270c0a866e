"""The demo's bookshop: four tools over a little made-up stock."""

from collections.abc import Callable
from typing import Literal

from langchain_core.tools import ToolException

FEE_PER_BOOK_PER_DAY = 0.5

_STOCK = [
    ("Dune", "Frank Herbert", 3, 9.99),
    ("Emma", "Jane Austen", 0, 6.50),
    ("Frankenstein", "Mary Shelley", 5, 5.99),
    ("Kindred", "Octavia Butler", 2, 11.00),
    ("The Hobbit", "J. R. R. Tolkien", 4, 8.99),
]
_STORE = {
    "hours": "The shop is open 9:00 to 19:00 Monday to Saturday, and 11:00 to 16:00 on Sunday.",
    "address": "The shop is at 12 Quill Lane, beside the library.",
    "returns": "A book can be returned within 30 days, with its receipt.",
}


def search_stock(title: str) -> str:
    """Look up whether a book is in stock, and its price.

    Args:
        title: The book's title, or its author.
    """
    wanted = title.casefold().strip()
    found = [
        f"{name} by {author}: {copies} copies in stock, at ${price:.2f}."
        for name, author, copies, price in _STOCK
        if wanted and (wanted in f"{name} by {author}".casefold() or name.casefold() in wanted)
    ]
    return "\n".join(found) or f"The shop has no book that matches {title!r}."


def store_info(topic: Literal["hours", "address", "returns"]) -> str:
    """Give the shop's opening hours, its address or its returns policy."""
    return _STORE[topic]


def late_fee(books: int, days: int) -> str:
    """Work out the fee for borrowed books that come back late.

    Args:
        books: How many books are late.
        days: How many days late they are.
    """
    if books < 0 or days < 0:
        raise ToolException("books and days cannot be negative. Give numbers of 0 or more.")
    fee = FEE_PER_BOOK_PER_DAY * books * days
    return f"The late fee for {books} books, {days} days late, is ${fee:.2f}."


def member_events() -> str:
    """List the events for members of the shop's book club."""
    return "Members meet for poetry each Tuesday at 19:30, and for a book swap each Saturday."


TOOLS: list[Callable[..., str]] = [search_stock, store_info, late_fee, member_events]
