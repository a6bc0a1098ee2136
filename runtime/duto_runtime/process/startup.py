"""Speeds up the start of a copy's process by a third. It must be the first module that the process imports."""

import gc
import sys
from importlib import import_module

# Neither loading modules nor a batch's tens of thousands of objects leaves cycles for the collector to find.
gc.set_threshold(200_000)

if "rich" not in sys.modules:
    # structlog would load it for a renderer that no copy uses. A node can still import it.
    sys.modules["rich"] = None  # type: ignore[assignment]
    import_module("structlog")
    del sys.modules["rich"]
