"""Holds the control plane: drafts, validation, plans, versions, the reconciler, the API and the CLI."""
