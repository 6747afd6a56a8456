"""A loopback proxy whose connections can be cut."""

import socket
from contextlib import suppress
from threading import Thread


class Proxy:
    def __init__(self, target_port):
        self.is_cut = False
        self._target, self._sockets = ("127.0.0.1", target_port), []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Closes every connection, and refuses new ones until `is_cut` is set to False."""
        self.is_cut, sockets, self._sockets = True, self._sockets, []
        _hang_up(*sockets)

    def close(self):
        self.cut()
        _hang_up(self._listener)

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                far = socket.socket()
                if self.is_cut or far.connect_ex(self._target):
                    _hang_up(near, far)
                    continue
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    Thread(target=_pump, args=ends, daemon=True).start()


def _pump(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(source, sink)


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
