"""Ports, URLs and the parts of HTTP that several clients and servers share."""
