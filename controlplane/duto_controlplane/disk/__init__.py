"""Keeping the bundled broker's disk from filling. Nodes hold themselves back: see `duto_runtime.process.disk`."""
