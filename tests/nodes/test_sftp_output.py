"""Tests the SFTP Output against OpenSSH, and against a fake server that can be made to fail."""

import os
import random
import subprocess
import sys
import time
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import PrivateFormat
from paramiko.sftp import CMD_EXTENDED, CMD_READ, CMD_RENAME, CMD_WRITE
from pydantic import ValidationError

from duto_nodes.connections.sftp.folder import SftpFolder
from duto_nodes.connections.sftp.settings import SftpSettings
from duto_nodes.outputs.sftp import SftpConfig
from duto_runtime import Misconfigured
from duto_runtime.sdk.settings import Unresolved
from tests.support.fake_sftp import FakeSftpServer
from tests.support.file_daemons import private_text, public_line
from tests.support.file_destinations import openssh  # noqa: F401
from tests.support.folder_cases import NAME, FileServerConformance, SharedFolderCases, names
from tests.support.password_ssh import PasswordSsh
from tests.support.servers import obtaining

STRANGER = ed25519.Ed25519PrivateKey.generate()


@pytest.fixture
def server(openssh):  # noqa: F811
    return openssh


def keygen_line(key):
    """Returns the line that OpenSSH prints: `256 SHA256:… comment (ED25519)`."""
    command = ["ssh-keygen", "-lf", "-"]
    return subprocess.run(command, input=public_line(key), capture_output=True, text=True, check=True).stdout


def fingerprint(key):
    return keygen_line(key).split()[1]


class TestSftp(FileServerConformance):
    pass


class TestSftpFolder(SharedFolderCases):
    def make(self, settings):
        return SftpFolder(SftpSettings(**settings))

    @pytest.mark.parametrize(
        ("kind", "form"),
        [
            ("ed25519", fingerprint),
            ("ecdsa", keygen_line),
            ("rsa", fingerprint),
            ("rsa", lambda key: f"{public_line(key)} root@files"),
            ("ecdsa", lambda key: f"[files.example.com]:2222,10.0.0.1 {public_line(key)}"),
            (
                "ed25519",
                lambda key: f"\ufeff# old\r\n{public_line(STRANGER)}\r\n\r\n|1|c2E=|aGE= {public_line(key)}\r\n",
            ),
        ],
    )
    def test_any_of_the_servers_keys_is_accepted_in_each_form(self, connect, server, kind, form):
        key = server.host_keys[kind]
        assert fingerprint(key) in connect(host_key=form(key)).check()

    @pytest.mark.parametrize("form", [fingerprint, public_line])
    def test_another_host_key_is_refused_with_the_fingerprint_that_was_offered(self, connect, server, form):
        with pytest.raises(Misconfigured, match="ssh-keyscan") as refusal:
            connect(host_key=form(STRANGER))
        assert fingerprint(server.host_keys["ed25519"]) in str(refusal.value)

    @pytest.mark.parametrize(
        ("kind", "passphrase", "form"),
        [
            ("ed25519", "segredo çerto", PrivateFormat.OpenSSH),
            ("ed25519", "", PrivateFormat.PKCS8),
            ("ecdsa", "segredo", PrivateFormat.PKCS8),
            ("rsa", "segredo", PrivateFormat.TraditionalOpenSSL),
            ("rsa", "", PrivateFormat.OpenSSH),
        ],
    )
    def test_each_kind_of_private_key_signs_in_as_windows_saves_it(self, connect, server, kind, passphrase, form):
        text = "\ufeff" + private_text(server.user_keys[kind], passphrase, form).replace("\n", "\r\n")
        assert "signed in" in connect(private_key=text, passphrase=passphrase or None).check()

    def test_a_file_is_flushed_before_it_is_renamed(self, connect, local, monkeypatch):
        folder, requests = connect(), []
        send = folder._client._send_packet
        monkeypatch.setattr(
            folder._client, "_send_packet", lambda kind, body: (requests.append(kind), send(kind, body))
        )
        assert folder.put(local, NAME, "text/csv")
        changes = [kind for kind in requests if kind in (CMD_WRITE, CMD_EXTENDED, CMD_RENAME)]
        assert changes[-3:] == [CMD_WRITE, CMD_EXTENDED, CMD_RENAME]

    def test_each_part_is_read_once_when_replies_outrun_the_requests(self, connect, base, local, monkeypatch):
        (base / NAME).write_bytes(content := random.Random(1).randbytes(40 * 32768))
        folder, requests = connect(), []
        ask = folder._client._async_request

        def ask_slowly(asker, kind, *arguments):
            time.sleep(0.005)
            requests.append(kind)
            return ask(asker, kind, *arguments)

        monkeypatch.setattr(folder._client, "_async_request", ask_slowly)
        folder.get(NAME, local)
        assert (requests.count(CMD_READ), local.read_bytes() == content) == (40, True)

    def test_each_mistake_in_the_credentials_is_named(self, connect):
        locked = private_text(STRANGER, "segredo", PrivateFormat.PKCS8)
        for changes, message in [
            ({"private_key": locked}, "is encrypted. Give its passphrase"),
            ({"private_key": locked, "passphrase": "outro"}, "passphrase is wrong"),
            ({"private_key": locked, "passphrase": "segredo"}, "Check username and private_key"),
            ({"passphrase": "segredo"}, "is not encrypted"),
            ({"private_key": public_line(STRANGER)}, "whole text of the key"),
            ({"private_key": None, "password": "segredo"}, "to sign in by one of: publickey"),
        ]:
            with pytest.raises(Misconfigured, match=message):
                connect(**changes)


@pytest.mark.parametrize("methods", ["password", "publickey,password"])
def test_a_password_signs_in_alone_or_after_a_key_and_a_wrong_one_is_refused(methods):
    def check(**changes):
        with closing(SftpFolder(SftpSettings(**settings | changes))) as folder:
            folder.open()
            return folder.check()

    with obtaining():
        server = PasswordSsh(methods)
    with server:
        settings = server.settings(server.new_folder()) | (server.credentials() if "publickey" in methods else {})
        assert "signed in as duto" in check(password=server.password)
        with pytest.raises(Misconfigured, match=r"Check username.* and password"):
            check(password="outra")
        with pytest.raises(Misconfigured, match="to sign in by one of: password"):
            check(**server.credentials())


class TestAgainstParamikosServer:
    @pytest.fixture
    def fake_server(self, tmp_path):
        (base := tmp_path / "base").mkdir()
        with closing(FakeSftpServer(base)) as running:
            yield running

    @pytest.fixture
    def put(self, fake_server, tmp_path):
        (local := tmp_path / "local").write_bytes(b"x" * 100_000)

        def run(**changes):
            with closing(SftpFolder(SftpSettings(**fake_server.settings() | changes))) as folder:
                folder.open()
                return folder.put(local, NAME, "text/csv")

        return run

    def test_a_drop_box_that_cannot_list_or_flush_takes_files(self, fake_server, put):
        assert put()
        assert (fake_server.folder / NAME).read_bytes() == b"x" * 100_000

    def test_no_password_goes_to_a_server_with_another_key(self, fake_server, put):
        with pytest.raises(Misconfigured, match="not in host_key"):
            put(host_key="SHA256:" + "A" * 43)
        assert fake_server.offered_passwords == []

    @pytest.mark.parametrize(
        ("setting", "value", "message"),
        [
            ("failing_offset", 32768, "Failure"),
            ("fails_on_close", True, "Quota exceeded"),
            ("dropped_offset", 3 * 32768, "kept 98,304 of 100,000 bytes"),
        ],
    )
    def test_a_failed_write_never_passes(self, fake_server, put, setting, value, message):
        setattr(fake_server, setting, value)
        with pytest.raises(Misconfigured, match=message):
            put()
        assert names(fake_server.folder) == []

    @pytest.fixture
    def get(self, fake_server, tmp_path):
        def run(content):
            (fake_server.folder / NAME).write_bytes(content)
            with closing(SftpFolder(SftpSettings(**fake_server.settings()))) as folder:
                folder.open()
                folder.get(NAME, copy := tmp_path / "copy")
            return copy.read_bytes()

        return run

    def test_a_server_that_gives_less_than_it_was_asked_for_is_asked_for_the_rest(self, fake_server, get):
        fake_server.longest_read = 10_000
        assert get(content := random.Random(1).randbytes(100_000)) == content

    def test_a_failed_read_never_passes(self, fake_server, get):
        fake_server.failing_offset = 32768
        with pytest.raises(Misconfigured, match="Failure"):
            get(b"x" * 100_000)

    def test_a_file_that_is_truncated_while_it_is_read_gives_a_short_copy(self, fake_server, get):
        fake_server.on_open = lambda: os.truncate(fake_server.folder / NAME, 40_000)
        assert get(b"x" * 100_000) == b"x" * 40_000

    def test_a_rename_that_would_overwrite_is_not_tried(self, fake_server, put):
        fake_server.on_close = lambda: (fake_server.folder / NAME).write_text("theirs")
        assert not put()
        assert (names(fake_server.folder), (fake_server.folder / NAME).read_text()) == ([str(NAME)], "theirs")


VALID = {"host": "sftp.example.com", "host_key": public_line(STRANGER), "username": "duto", "password": "x"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"password": None}, "give password or private_key"),
        ({"passphrase": "x"}, "there is none"),
        ({"host": "sftp://duto@example.com/in"}, "only the server's name"),
        ({"host": "example.com:2222"}, "only the server's name"),
        ({"host_key": "MD5:16:27:ac:a5"}, "ssh-keyscan"),
        ({"host_key": "SHA256:short"}, "whole SHA256"),
        ({"host_key": "# nothing"}, "holds no key"),
        ({"host_key": f"@revoked * {public_line(STRANGER)}"}, "not supported"),
    ],
)
def test_bad_sftp_settings_are_refused_with_their_fix(changes, message):
    with pytest.raises(ValidationError, match=message):
        SftpConfig(**VALID | changes)


def test_sftp_settings_may_be_secrets():
    assert SftpConfig(**dict.fromkeys(VALID, Unresolved("{secret: a}"))).host_key == "{secret: a}"


def test_declaring_the_file_outputs_loads_no_driver():
    code = "import sys, duto_nodes.outputs.sftp, duto_nodes.outputs.smb, duto_nodes.outputs.gcs; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"paramiko", "smbclient", "smbprotocol", "google.cloud.storage", "pyarrow", "fastavro"}.intersection(
        loaded
    )
