"""Operators on tensors: those that `plait.ops` exports, and those that only importers use."""
