"""Look at a column, a file or a model: contact sheets, and what `arrowshape inspect` lists."""
