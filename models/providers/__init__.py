"""A backend for each kind of chat model. Its module is imported when such a model is first used."""
