"""Reading a reply from a provider's own API, which has already taken the model's markup out."""

from glassloop.models.text.reader import Reading


class Verbatim:
    """All of the text is the answer, but for a block of thinking with which it begins."""

    def __init__(self, tag: str | None) -> None:
        """`tag` is the name of that block's tags. None if the model writes no such block."""
        self._opener, self._closer = f"<{tag}>", f"</{tag}>"
        self._held = ""
        self._is_answering = tag is None

    def read(self, text: str) -> Reading:
        if self._is_answering or not text.lstrip().startswith(self._opener):
            return Reading(text)
        thought, _, answer = text.lstrip().removeprefix(self._opener).partition(self._closer)
        return Reading(answer.strip(), [thought.strip()])

    def feed(self, token: str) -> tuple[str, str]:
        """The answer text and the thinking that can be shown now."""
        if self._is_answering:
            return token, ""
        self._held += token
        text = self._held.lstrip()
        if not text.startswith(self._opener):
            self._is_answering = not self._opener.startswith(text)
            return self._held if self._is_answering else "", ""
        thought, closer, answer = text.removeprefix(self._opener).partition(self._closer)
        unsure = closer or thought[-len(self._closer) :]  # The closing tag may have begun.
        self._held, self._is_answering = self._opener + unsure, bool(answer.strip())
        return answer.lstrip(), thought if closer else thought.removesuffix(unsure)
