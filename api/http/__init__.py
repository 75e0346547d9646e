"""Reading requests and sending replies, whatever the route."""
