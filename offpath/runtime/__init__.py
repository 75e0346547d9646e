"""What each serving process sets up: its logs, its traces and its resource limits."""
