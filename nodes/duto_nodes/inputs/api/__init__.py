"""Declares `input.api`, which polls a paged HTTP API.

A *poll* is one walk over the API's pages. No position within a poll is ever stored: after a restart the poll begins
again, and `sent_rows.py` says which rows to skip. `watermark.py` decides where the next poll begins.
"""

from duto_nodes.inputs.api.config import ApiConfig
from duto_runtime import NodeType

NODE = NodeType(ApiConfig, "duto_nodes.inputs.api.node:ApiInput")
