"""Signing and sending webhooks, and checking where they may go."""
