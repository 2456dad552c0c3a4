"""Where files and tables are, and how they are read and written in bounded memory."""
