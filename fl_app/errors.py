"""Errors that the CLI prints as one message, without a traceback."""


class UserError(Exception):
    """Invalid user input. The message names the file, the position in it and the fix."""


class RunError(Exception):
    """A run or a federation stopped. The message gives the cause."""


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that untrusted `text` cannot send commands to a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
