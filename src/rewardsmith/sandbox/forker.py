"""The process from which the children are forked. Importing NumPy takes longer than most programs run.

It is a new interpreter with no credentials, and never sees a program. So every child starts out alike.
"""

import os
import signal
import socket
import threading
import traceback
from contextlib import suppress

from rewardsmith.sandbox import child


def main() -> None:
    """Each order carries a child's three standard streams, and a line to whoever wants it."""
    child.import_modules()
    orders = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(orders, 1, 4)[1]:
        if not os.fork():
            orders.detach()
            try:
                _mind(*descriptors)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _mind(line: int, *streams: int) -> None:
    """Starts a child, tells its id and later its exit status, and kills it if the line closes, even in a call."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if not (pid := os.fork()):
        os.close(line)
        child.serve()
    os.closerange(0, 3)

    def follow() -> None:
        with suppress(OSError):
            os.read(line, 1)
        os.kill(pid, signal.SIGKILL)

    os.write(line, b"%d\n" % pid)
    threading.Thread(target=follow, daemon=True).start()
    os.write(line, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


if __name__ == "__main__":
    main()
