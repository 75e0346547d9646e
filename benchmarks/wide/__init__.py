"""Every feature through every interface, small and large."""
