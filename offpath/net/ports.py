"""Checks on ports, made before any process starts."""

import ipaddress
import socket

from offpath.errors import SetupError


def free_port(host: str, port: int = 0, option: str = "--port") -> int:
    """Return `port`, or any free one for 0. Raises SetupError if it cannot be listened on."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
            return int(probe.getsockname()[1])
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with {option}."
        ) from None


def usual_or_free_port(host: str, usual: int) -> int:
    try:
        return free_port(host, usual)
    except SetupError:
        return free_port(host)


def is_loopback(host: str) -> bool:
    """Judged by spelling alone: a name that merely resolves to loopback may belong to anyone."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def local_url(host: str, port: int) -> str:
    """The address at which this machine reaches a server that listens on `host`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
