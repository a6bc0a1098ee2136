"""A Python function that tries what each message says, to show what its sandbox lets through."""

PROBE = """
import fcntl, os, resource, shutil, signal, socket, ssl, subprocess, tempfile
from pathlib import Path


def attempt(code):
    try:
        return repr(eval(code))
    except OSError as error:
        return "denied" if error.errno in (1, 13) else repr(error)


def process(message):
    return attempt(message.value.decode())
"""

FAUST_PROBE = f"""{PROBE}
import duto

out = duto.output(value_serializer="raw")


@duto.app.agent(duto.input(value_serializer="raw"))
async def probe(stream):
    async for code in stream:
        await out.send(value=attempt(code.decode()))
"""


def reading(path):
    return f"Path({str(path)!r}).read_bytes()"


def writing(path):
    return f"Path({str(path)!r}).write_text('x')"
