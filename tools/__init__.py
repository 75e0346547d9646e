"""Tools in the box."""
