"""What a Matrix is made of: storage, sizes and views."""
