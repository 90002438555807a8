"""Modules whose programs wait for the sizes of a call."""
