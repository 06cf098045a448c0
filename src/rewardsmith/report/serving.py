"""What every server here shares: it can be reached from this machine only."""

import os
import socket

from rewardsmith.errors import InputError, SetupError

HOST = "127.0.0.1"


def listen(port: int) -> socket.socket:
    """Port 0 takes any free port."""
    if not 0 <= port <= 65535:
        raise InputError(f"There is no port {port}. Give --port a number up to 65535.")
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise SetupError(f"Cannot listen on port {port}: {reason}. Choose another with --port.") from None
