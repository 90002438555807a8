"""Python imports the extension of this name instead, once it has been built."""

raise ImportError("Plait's extension has not been built: run ./dev setup in this checkout")
