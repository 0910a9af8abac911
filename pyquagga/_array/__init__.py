"""Functions of matrices as arrays. The package itself exports them."""
