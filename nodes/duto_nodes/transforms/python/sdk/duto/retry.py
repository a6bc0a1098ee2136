"""Defines the exception with which a function asks for a retry."""


class Retry(Exception):
    """Makes the message wait, where any other exception makes it a dead letter.

    The node shows its text, and tries again in a new process after a pause.
    """
