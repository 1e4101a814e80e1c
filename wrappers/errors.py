"""The error for anything that the user can put right."""


class UserError(SystemExit):
    """Ends the program with one message and no traceback, from any script or fork."""

    def __init__(self, message: str) -> None:
        super().__init__(f"error: {message}")
