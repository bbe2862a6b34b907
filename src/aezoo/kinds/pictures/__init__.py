"""Pictures: their files and folders, and their preparation as model input."""
