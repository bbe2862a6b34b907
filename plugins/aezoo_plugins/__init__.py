"""The built-in plugins. They load, and are written, exactly as any other plugin."""
