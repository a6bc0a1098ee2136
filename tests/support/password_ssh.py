"""Real OpenSSH that takes a password. nss_wrapper shows it an account that the system does not have."""

import os
import subprocess
from pathlib import Path

from duto_deploy.errors import DeployError
from tests.support.file_daemons import OpenSsh, program


class PasswordSsh(OpenSsh):
    password = "uma senha çomprida"
    keeps_root = False

    def __init__(self, methods):
        """`methods` is sshd's AuthenticationMethods."""
        super().__init__()
        self.methods = methods
        self.username = "duto"
        self._openssl = program("openssl", "openssl")
        self._wrapper = next(Path("/usr").glob("lib*/*/libnss_wrapper.so"), None)
        if not self._wrapper:
            raise DeployError("nss_wrapper is missing. Get it with: apt-get install libnss-wrapper")

    def _prepare(self):
        command = [self._openssl, "passwd", "-6", "-stdin"]
        hashed = subprocess.check_output(command, input=self.password.encode()).decode().strip()
        user, group = self._account.pw_uid, self._account.pw_gid if self._is_root else os.getegid()
        self._environment |= {
            "LD_PRELOAD": str(self._wrapper),
            "NSS_WRAPPER_PASSWD": str(self._file("passwd", f"duto:{hashed}:{user}:{group}::{self.home}:/bin/sh\n")),
            "NSS_WRAPPER_GROUP": str(self._file("group", f"duto:x:{group}:\n")),
        }
        return super()._prepare()
