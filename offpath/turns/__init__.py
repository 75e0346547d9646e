"""Building a turn for the store to accept. Nothing here knows of HTTP, so a worker can start a turn too."""
