"""Tables: their files, cells and columns, and their preparation as model input."""
