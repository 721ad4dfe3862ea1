"""Tools, the catalog, and the sources that tools come from."""
