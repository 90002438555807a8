"""The page of `plait explain --html`, and the summaries that a notebook shows."""
