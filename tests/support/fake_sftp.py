"""paramiko's own SFTP server, for what OpenSSH cannot be made to do here: misbehave, and tell what it was sent."""

import os
import socket
import threading
from contextlib import suppress
from pathlib import Path

import paramiko

from duto_deploy.host.ports import LOOPBACK


class FakeSftpServer(paramiko.ServerInterface):
    """Fakes an SFTP server. Its rename overwrites, as that of many servers does."""

    password = "uma senha çomprida"

    def __init__(self, folder):
        self.folder = folder
        self.offered_passwords = []
        self.failing_offset = None
        self.dropped_offset = None
        self.fails_on_close = False
        self.longest_read = 2**20
        self.on_open = self.on_close = lambda: None
        self._key = paramiko.ECDSAKey.generate()
        self._listening = socket.create_server((LOOPBACK, 0))
        threading.Thread(target=self._accept, daemon=True).start()

    def settings(self):
        reach = {"host": LOOPBACK, "port": self._listening.getsockname()[1], "host_key": self._key.fingerprint}
        return reach | {"username": "duto", "password": self.password, "folder": str(self.folder)}

    def close(self):
        with suppress(OSError):
            self._listening.shutdown(socket.SHUT_RDWR)
        self._listening.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                transport = paramiko.Transport(self._listening.accept()[0])
                transport.add_server_key(self._key)
                transport.set_subsystem_handler("sftp", _Server, _Files)
                transport.start_server(threading.Event(), self)

    def check_auth_password(self, username, password):
        self.offered_passwords.append(password)
        return paramiko.AUTH_SUCCESSFUL if (username, password) == ("duto", self.password) else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED


class _Server(paramiko.SFTPServer):
    def _process(self, kind, number, message):
        if kind == paramiko.sftp.CMD_CLOSE:
            self.get_server().on_close()
            if self.get_server().fails_on_close:
                return self._send_status(number, paramiko.SFTP_FAILURE, "Quota exceeded")
        return super()._process(kind, number, message)


class _Files(paramiko.SFTPServerInterface):
    """Serves the files. It cannot list folders, like a drop box."""

    def __init__(self, server):
        self._server = server

    def stat(self, path):
        return (
            paramiko.SFTPAttributes.from_stat(Path(path).stat()) if Path(path).exists() else paramiko.SFTP_NO_SUCH_FILE
        )

    def open(self, path, flags, attr):
        self._server.on_open()
        return _Handle(self._server, os.fdopen(os.open(path, flags), "wb" if flags & os.O_WRONLY else "rb"))

    def rename(self, old, new):
        Path(old).replace(new)
        return paramiko.SFTP_OK

    def remove(self, path):
        Path(path).unlink()
        return paramiko.SFTP_OK


class _Handle(paramiko.SFTPHandle):
    def __init__(self, server, file):
        super().__init__()
        self._server = server
        self.readfile = self.writefile = file

    def read(self, offset, length):
        if offset == self._server.failing_offset:
            return paramiko.SFTP_FAILURE
        return super().read(offset, min(length, self._server.longest_read))

    def write(self, offset, data):
        if offset == self._server.failing_offset:
            return paramiko.SFTP_FAILURE
        return paramiko.SFTP_OK if offset == self._server.dropped_offset else super().write(offset, data)
