"""Plain values that know no device."""
