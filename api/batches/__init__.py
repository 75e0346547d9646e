"""What the routes do with batches."""
