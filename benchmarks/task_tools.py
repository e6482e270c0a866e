"""The tools of the benchmark's tasks. Their facts are made up, so a model cannot know them."""

from typing import Literal

WEATHER = {
    "lisbon": "23 degrees, sunny",
    "oslo": "-7 degrees, snow",
    "cairo": "36 degrees, dusty",
    "quito": "14 degrees, fog",
    "hanoi": "29 degrees, thunderstorms",
}
RATES = {"EUR": 0.8, "JPY": 140, "MXN": 19}
TRAINS = {"porto": "09:42", "bergen": "16:18", "luxor": "21:05"}

STAFF = {
    "mira": {"id": "E-417", "team": "Billing", "city": "Quito", "manager": "Tomas"},
    "tomas": {"id": "E-202", "team": "Platform", "city": "Oslo", "manager": "Ingrid"},
    "ingrid": {"id": "E-118", "team": "Research", "city": "Hanoi", "manager": "nobody"},
}
DAYS_OFF = {"E-417": 11, "E-202": 26, "E-118": 17}
ROOMS = {"Cedar": "taken", "Maple": "free", "Birch": "free"}

PRODUCTS = {"kettle": (34, 12), "lamp": (58, 7), "blanket": (46, 19)}
ORDERS = {"A-1001": ("kettle", "TRK-88"), "A-1002": ("lamp", "TRK-53")}
PARCELS = {"TRK-88": "Leipzig", "TRK-53": "Ghent"}

FILES = {
    "wifi.txt": "The wifi password is otter-942.",
    "todo.md": "Call the plumber on Thursday.",
    "index.txt": "The door code is kept in the file vault.txt.",
    "vault.txt": "Door code: 7351",
}

CUSTOMERS = {
    "noor": {"email": "noor@example.com", "plan": "Silver", "latest_invoice": "N-31"},
    "felix": {"email": "felix@example.com", "plan": "Gold", "latest_invoice": "N-47"},
}
INVOICES = {
    "N-31": {"customer": "Noor", "dollars": 120, "due": "March 3", "status": "overdue"},
    "N-47": {"customer": "Felix", "dollars": 75, "due": "April 9", "status": "paid twice"},
}
HOUSE = {
    "bedroom": "16 degrees, light off",
    "kitchen": "21 degrees, light on",
    "study": "27 degrees, light on",
}


def _find(table, key, what):
    """A forgiving look-up whose error lists what there is."""
    for name, value in table.items():
        if name.lower() == key.strip().lower():
            return value
    raise ValueError(f"No {what} {key!r}. Try one of: {', '.join(table)}.")


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    return _find(WEATHER, city.split(",")[0], "city")


def convert_dollars(amount: float, currency: Literal["EUR", "JPY", "MXN"]) -> str:
    """Convert US dollars to another currency at today's rate."""
    return f"{amount * RATES[currency]:g} {currency}"


def next_train(destination: str) -> str:
    """Get the departure time of the next train to a city."""
    if destination.lower() == "sintra":
        raise ValueError("The line to Sintra is closed. Use next_bus for this destination.")
    return _find(TRAINS, destination, "destination")


def next_bus(destination: str) -> str:
    """Get the departure time of the next bus to a city."""
    return _find({"sintra": "11:37", "faro": "13:26"}, destination, "destination")


def find_employee(name: str) -> dict:
    """Look up an employee by first name: their id, team, city and manager."""
    return _find(STAFF, name, "employee")


def days_off_left(employee_id: str) -> str:
    """Get the days off that an employee has left, by employee id."""
    if employee_id not in DAYS_OFF:
        raise ValueError(f"{employee_id!r} is not an employee id. Get the id from find_employee.")
    return f"{DAYS_OFF[employee_id]} days"


def book_room(room: str, hour: int) -> str:
    """Book a meeting room at an hour of the day (0 to 23)."""
    if _find(ROOMS, room, "room") == "taken":
        raise ValueError(f"{room} is taken at {hour}. Maple is free.")
    return f"Booked {room} at {hour}:00. Confirmation number {len(room) * 1000 + hour}."


def product_info(product: str) -> str:
    """Get the price and the stock of a product."""
    price, stock = _find(PRODUCTS, product.lower().removesuffix("s"), "product")
    return f"{price} dollars, {stock} in stock"


def get_order(order_id: str) -> dict:
    """Get the product and the tracking code of an order."""
    if order_id.isdecimal():
        raise ValueError(f"Order ids start with 'A-'. Try 'A-{order_id}'.")
    product, tracking_code = _find(ORDERS, order_id, "order")
    return {"product": product, "tracking_code": tracking_code}


def track_parcel(tracking_code: str) -> str:
    """Find where a parcel is, by its tracking code."""
    if tracking_code not in PARCELS:
        raise ValueError(f"{tracking_code!r} is not a tracking code. Get it from get_order.")
    return f"The parcel is in {PARCELS[tracking_code]}."


def multiply(a: float, b: float) -> str:
    """Multiply two numbers."""
    return f"{a * b:.12g}"


def read_file(path: str) -> str:
    """Read a text file."""
    return _find(FILES, path, "file")


def count_words(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())


def find_customer(name: str) -> dict:
    """Look up a customer by first name: their email address, plan and latest invoice."""
    return _find(CUSTOMERS, name, "customer")


def get_invoice(invoice_id: str) -> dict:
    """Get the amount, the due date and the status of an invoice."""
    return _find(INVOICES, invoice_id, "invoice")


def refund_invoice(invoice_id: str) -> str:
    """Pay an invoice's amount back to the customer."""
    invoice = _find(INVOICES, invoice_id, "invoice")
    return f"Refunded {invoice['dollars']} dollars. The refund's number is R-9{invoice_id[-2:]}."


def send_email(to: str, text: str) -> str:
    """Send an email to an address."""
    return f"Sent to {to}."


def room_status(room: str) -> str:
    """Get the temperature of a room, and whether its light is on."""
    return _find(HOUSE, room, "room")


def set_heating(room: str, degrees: int) -> str:
    """Set the temperature that a room is heated to."""
    _find(HOUSE, room, "room")
    return f"The heating in the {room} is set to {degrees} degrees."


def switch_light(room: str, on: bool) -> str:
    """Switch the light of a room on or off."""
    _find(HOUSE, room, "room")
    return f"The light in the {room} is now {'on' if on else 'off'}."


TRAVEL = (get_weather, convert_dollars, next_train, next_bus)
OFFICE = (find_employee, days_off_left, book_room, get_weather)
SHOP = (product_info, get_order, track_parcel, multiply)
NOTES = (read_file, count_words, multiply)
BILLING = (find_customer, get_invoice, refund_invoice, send_email)
HOME = (room_status, set_heating, switch_light)

WRITING = {"book_room", "refund_invoice", "send_email", "set_heating", "switch_light"}
"""The tools that would change something, were they real."""
