"""Converting and validating a request's arguments."""
