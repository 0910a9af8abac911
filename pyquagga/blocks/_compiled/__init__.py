"""The blocks of users' cells and formulas, which run what the compiler plans."""
