"""Accelerator descriptions: checking them, and finding them by name."""
