"""The built-in kinds of data. The registry loads this package as it does any plugin."""
