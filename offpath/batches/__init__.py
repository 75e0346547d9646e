"""Reading a batch's upload, and writing its results."""
