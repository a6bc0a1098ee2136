"""Lets an operator list dead letters by cause, and correct, discard and redrive them."""
