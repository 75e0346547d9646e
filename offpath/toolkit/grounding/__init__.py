"""Checking that an argument comes from the conversation, and was not invented."""
