"""Decides whether traffic to a cluster address can be read or altered on the network."""

from ipaddress import ip_address
from urllib.parse import urlsplit


def is_exposed_address(address: str) -> bool:
    """Return whether `address` has no TLS and is beyond loopback. No host name is resolved."""
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme == "tls" or parts.hostname == "localhost":
            return False
        return not ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return True
