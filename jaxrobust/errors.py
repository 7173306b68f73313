"""The one exception that the library raises for bad input."""


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy, and is fit to show as it is."""
