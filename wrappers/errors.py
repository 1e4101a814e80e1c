"""The errors that the user can put right, or has caused."""


class UserError(Exception):
    """If nothing catches it, the program ends with its message and no traceback."""


class Diverged(UserError):
    """A loss, a weight or an action is no longer finite."""


interrupted_imports: list[KeyboardInterrupt] = []
"""A library that is loading may swallow Ctrl-C, and then fail in some other way."""


def heed_interrupted_imports() -> None:
    if interrupted_imports:
        raise interrupted_imports.pop()
