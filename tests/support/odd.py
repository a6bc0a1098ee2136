"""Values that programs tend to choke on, and ways to plant them in what is otherwise valid."""

import copy

from hypothesis import settings
from hypothesis import strategies as st

LONG = settings.get_current_profile_name() == "long"
"""Whether this is `make fuzz`."""

TEXTS = ["", " ", "\0", "a\0b", "\ud800", "a\n", "٣", "²", "İ", "😀", "..", "%", "{", "*", "-1", "nan", "inf", "1e999"]
TEXTS += ["9" * 18, "9" * 30, "9" * 5000, "9" * 400 + "d", "x" * 300, "0001-01-01T00:00:00+23:59"]
TEXTS += ["9999-12-31T23:59:59-23:59", "9999999999d"]
NUMBERS = [0, -1, 2**31 - 1, 2**31, 2**63 - 1, 2**63, 2**64, 10**400, 1e-320, 1e308, float("nan"), float("inf")]
SHAPES = [None, True, [], {}, [[]], [None], {"secret": "\0"}, {"secret": []}, {"\0": 1}, {"\ud800": 1}, {"": ""}]
ODD = st.sampled_from(TEXTS) | st.sampled_from(NUMBERS) | st.sampled_from(SHAPES)


def paths(value, here=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*here, key)
        yield from paths(child, (*here, key))


def edited(document, edits):
    """Returns a copy, with a new value at each path."""
    document = copy.deepcopy(document)
    for path in sorted(edits, key=len, reverse=True):
        parent = document
        for step in path[:-1]:
            parent = parent[step]
        parent[path[-1]] = edits[path]
    return document


def spoilt(document, values=ODD, most=2):
    """Copies of a document with a few of its parts replaced."""
    edits = st.dictionaries(st.sampled_from(list(paths(document))), values, min_size=1, max_size=most)
    return edits.map(lambda chosen: edited(document, chosen))
