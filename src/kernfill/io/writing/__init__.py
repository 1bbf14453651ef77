"""Writers that save batches of imputed rows in each supported file format."""
