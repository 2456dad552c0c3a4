"""Users' columns: recognising their types, and getting their chunks in and out."""
