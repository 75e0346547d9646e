"""What the routes do with turns and their calls."""
