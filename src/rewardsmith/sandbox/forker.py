"""A fork server: a process that has imported NumPy, and forks a sandbox child on each request.

Importing NumPy takes longer than most rewards run. The server is a new interpreter with no credentials, and never
sees reward code, so every child starts out alike.
"""

import os
import signal
import socket
import threading
import traceback
from contextlib import suppress

from rewardsmith.sandbox import child


def main() -> None:
    """Serves requests on standard input. Each carries a control socket and the child's three standard streams."""
    child.import_modules()
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            requests.detach()
            try:
                _supervise(*descriptors)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _supervise(control: int, *streams: int) -> None:
    """Starts a child, and writes its pid and later its exit status to `control`. Kills it if `control` closes."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if not (pid := os.fork()):
        os.close(control)
        child.serve()
    os.closerange(0, 3)

    def kill_when_closed() -> None:
        with suppress(OSError):
            os.read(control, 1)
        os.kill(pid, signal.SIGKILL)

    os.write(control, b"%d\n" % pid)
    threading.Thread(target=kill_when_closed, daemon=True).start()
    os.write(control, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


if __name__ == "__main__":
    main()
