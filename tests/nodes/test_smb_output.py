"""Tests the SMB Output against Samba."""

from contextlib import closing
from pathlib import PurePosixPath

import pytest
from pydantic import ValidationError
from smbprotocol.header import Commands, Smb2Flags

from duto_nodes.connections.smb.folder import SmbFolder
from duto_nodes.connections.smb.settings import SmbSettings
from duto_nodes.outputs.smb import SmbConfig
from duto_runtime import Misconfigured
from duto_runtime.testing import gate
from tests.support.file_daemons import Samba
from tests.support.file_destinations import samba  # noqa: F401
from tests.support.folder_cases import NAME, FileServerConformance, SharedFolderCases, names


@pytest.fixture
def server(samba):  # noqa: F811
    return samba


class TestSmb(FileServerConformance):
    pass


class TestSmbFolder(SharedFolderCases):
    def make(self, settings):
        return SmbFolder(SmbSettings(**settings))

    @pytest.mark.parametrize("changes", [{}, {"encrypt": False}])
    def test_traffic_is_encrypted_by_default_and_otherwise_signed(self, connect, gate, local, monkeypatch, changes):
        wire = _record_wire(monkeypatch)
        local.write_bytes(b"123.456.789-09")
        folder = connect(port=gate.port, **changes)
        assert folder.put(local, NAME, "text/csv")
        assert (b"123.456.789-09" in b"".join(wire)) == bool(changes)
        assert ("signed but not encrypted" in folder.check()) == bool(changes)
        # This server does not ask for signing. A packet has 4 bytes of length before its header.
        plain = [packet for packet in wire if packet[4:8] == b"\xfeSMB"]
        requests = [packet for packet in plain if not packet[20] & Smb2Flags.SMB2_FLAGS_SERVER_TO_REDIR]
        plain_writes = [packet for packet in requests if packet[16] == Commands.SMB2_WRITE]
        assert {bool(packet[20] & Smb2Flags.SMB2_FLAGS_SIGNED) for packet in plain_writes} == (
            {True} if changes else set()
        )

    def test_a_server_that_cannot_encrypt_is_used_only_with_encrypt_false(self, server, local):
        with Samba(encryption="off") as plain:
            settings = plain.settings(plain.new_folder()) | plain.credentials()
            with closing(self.make(settings)) as folder, pytest.raises(Misconfigured, match="`encrypt: false`"):
                folder.open()
            with closing(self.make(settings | {"encrypt": False})) as folder:
                folder.open()
                assert folder.put(local, NAME, "text/csv")

    def test_a_wrong_password_cannot_borrow_another_writers_sign_in(self, connect, server, local):
        right = connect()
        with pytest.raises(Misconfigured, match="Check username, password and domain"):
            connect(**server.wrong_credentials())
        assert right.put(local, NAME, "text/csv")

    def test_the_domain_is_part_of_the_sign_in(self, connect, server):
        assert f"signed in as ACME\\{server.username}" in connect(domain="ACME").check()

    def test_a_missing_share_is_named(self, connect):
        with pytest.raises(Misconfigured, match="no such share"):
            connect(share="outro")

    @pytest.mark.parametrize("form", ["", "/", "\\"])
    def test_the_base_folder_may_be_the_top_of_the_share(self, connect, base, local, form):
        assert connect(folder=form).put(local, base.name / NAME, "text/csv")
        assert names(base) == [str(NAME)]

    def test_a_name_that_differs_only_in_case_is_taken(self, connect, base, local):
        (base / "PEDIDOS.csv").write_text("theirs")
        assert not connect().put(local, NAME, "text/csv")
        assert names(base) == ["PEDIDOS.csv"]

    @pytest.mark.parametrize("name", ["..\\outside.csv", "a.csv:stream", "a*.csv", "folder./a.csv"])
    def test_a_name_that_windows_would_read_otherwise_is_refused(self, connect, base, local, name):
        with pytest.raises(Misconfigured, match="Change the setting `path`"):
            connect().put(local, PurePosixPath(name), "text/csv")
        assert list(base.iterdir()) == []


def _record_wire(monkeypatch):
    wire, pump = [], gate._pump

    class Recorded:
        def __init__(self, sink):
            self.setsockopt, self.shutdown, self._sink = sink.setsockopt, sink.shutdown, sink

        def sendall(self, data):
            wire.append(data)
            self._sink.sendall(data)

    monkeypatch.setattr(gate, "_pump", lambda source, sink: pump(source, Recorded(sink)))
    return wire


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"host": r"\\files\dados"}, "only the server's name"),
        ({"share": "dados/erp"}, "without slashes"),
        ({"folder": r"erp\..\..\outro"}, "inside the share"),
        ({"folder": r"\\outro\dados"}, "inside the share"),
        ({"folder": r"D:\erp"}, "inside the share"),
        ({"username": r"ACME\duto", "domain": "ACME"}, "already includes a domain"),
    ],
)
def test_bad_smb_settings_are_refused_with_their_fix(changes, message):
    with pytest.raises(ValidationError, match=message):
        SmbConfig(**{"host": "files", "share": "dados", "username": "duto", "password": "x"} | changes)
