"""Public catalogues of datasets, which are downloaded once."""
