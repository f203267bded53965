"""The schema and the one encoder: raw values to cells, cells to embedding rows. No torch."""
