"""Tests that path templates give valid names inside the base folder."""

import re
from pathlib import PureWindowsPath
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duto_nodes.outputs.files.config import FileConfig
from duto_nodes.outputs.files.paths import EMPTY, PathTemplate
from duto_nodes.outputs.sftp import SftpConfig
from duto_runtime import Batch
from tests.support.file_writer import Writer, at, message

AWKWARD = [*'./\\% :*?"<>|\0\n\x7f', "..", "%2E", EMPTY, "NUL", "con", "COM1", "C:"]
texts = st.lists(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), max_size=6).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(texts, texts)
def test_any_field_is_one_valid_name_that_gives_the_text_back(key, header):
    path = PathTemplate("in/{key}/{header.x}").stem(message("1", key, headers=[("x", header.encode())]))
    names = path.split("/")
    assert ["" if name == EMPTY else unquote(name) for name in names] == ["in", key, header]
    for name in names:
        assert re.fullmatch(r'[^\\<>:"|?*\x00-\x1f]*[^\\<>:"|?*\x00-\x1f. ]', name)
        assert not name.startswith(".")
        assert not PureWindowsPath(name).is_reserved()


def test_fields_and_literals_cannot_join_into_a_device_name():
    assert PathTemplate("N{key}.d/x").stem(message("1", "UL")) == "%4EUL.d/x"


@pytest.mark.parametrize(
    "path",
    ["", "//a", "/../a", "../a", "a/../../b", "a//b", "a\\b", "C:/a", "nul/a", "a./b", "a/.csv", "x" * 181, "{x}"],
)
def test_a_path_that_could_leave_the_folder_or_not_be_made_is_refused(path):
    with pytest.raises(ValueError, match="path"):
        FileConfig(path=path, format="csv")


def test_a_long_or_missing_field_is_a_dead_letter_and_the_longest_name_fits(tmp_path):
    writer = Writer(tmp_path, path="{key}", schedule="0 * * * *", compression="gzip", generation=9999)
    rejections = writer.deliver([message("1", key) for key in ("x" * 180, "x" * 181, "/" * 61, None)])
    writer.deliver([message("2", "x" * 180)], "late")
    assert list(rejections) == [1, 2, 3]
    assert "longer than 180 bytes" in rejections[1]
    assert len(writer.files()) == 2


@pytest.mark.parametrize("schedule", [None, "0 0 * * *"])
def test_names_that_differ_in_case_stay_apart_where_case_is_ignored(tmp_path, schedule):
    for _attempt in range(2):
        writer = Writer(tmp_path, path="{key}_{date}", schedule=schedule, ignore_case=True)
        writer.deliver([message("1", "SP"), message("1", "sp")])
        assert list(writer.files().values()) == [b"1\n", b"1\n"]


def test_a_path_says_the_format_the_compression_and_the_folder():
    config = FileConfig(path="/a/pedidos_{date}.CSV.gz")
    assert (config.path, config.format, config.compression) == ("a/pedidos_{date}.CSV.gz", "csv", "gzip")
    assert FileConfig(path="a/{date}/").path == "a/{date}/part"
    server = {"host": "h", "host_key": f"SHA256:{'A' * 43}", "username": "u", "password": "p"}
    config = SftpConfig(path="/upload/in/{date}/x", **server)
    assert (config.folder, config.path) == ("/upload/in", "{date}/x")
    with pytest.raises(ValueError, match="inside `folder`"):
        SftpConfig(path="/upload/x", folder="/elsewhere", **server)


def test_a_rolling_file_s_date_is_in_the_time_zone(tmp_path):
    writer = Writer(tmp_path, path="{date}/x", timezone="America/Sao_Paulo")
    writer.deliver([message("1", timestamp=at(f"2031-05-07T0{hour}:00:00Z")) for hour in (2, 3)])
    assert [name.partition("/")[0] for name in writer.files()] == ["2031-05-06", "2031-05-07"]


def test_one_send_holds_at_most_500_files(tmp_path):
    writer, batch = Writer(tmp_path, path="{key}"), Batch.of(message("1", str(n // 2)) for n in range(1500))
    writer.write(batch)
    assert (batch.handled, writer.due()) == (1000, True)
