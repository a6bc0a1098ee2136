"""Keeps the bundled broker's disk from filling up. Nodes also hold themselves back: see the runtime's `DiskGuard`."""
