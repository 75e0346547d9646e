"""What clients send and what they get back, as the OpenAPI document describes it."""
