"""Runs Transforms without a broker: `duto try` compares two versions, and `duto test` checks cases."""
