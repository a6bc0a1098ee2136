"""The handlers that the reading loop gives its batches to: one for each way of delivering and committing."""
