"""Modules as files. docs/saving.md gives the format."""
