"""A fault is a function of the rig, a random generator and its target.

It breaks something, fixes it, and returns a description of what it did. It raises `Missed` unless it saw that it hit.
"""


class Missed(Exception):
    """The fault found nothing to break, so it does not count."""
