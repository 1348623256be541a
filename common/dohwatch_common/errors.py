"""The one error that users are meant to read."""


class InputError(ValueError):
    """Something the user supplied cannot be used. The message is one line and names the cause."""
