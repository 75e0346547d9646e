"""Data formats that several layers share."""
