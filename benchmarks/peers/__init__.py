"""What a user would run instead of Offpath, each in its strongest form."""
