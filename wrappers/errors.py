"""The errors that the user can put right."""


class UserError(Exception):
    """If nothing catches it, the program ends with its message and no traceback."""


class Diverged(UserError):
    """A loss, a weight or an action is no longer finite."""
