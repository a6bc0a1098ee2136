"""Takes a pipeline from a draft to a published version, with the facts that the plan needs."""
