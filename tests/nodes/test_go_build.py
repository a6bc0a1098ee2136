"""Tests the build of a Go function with real Go: compile errors, modules and the cache."""

import os
import shlex
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
from pydantic import ValidationError

from duto_nodes.transforms.go import NODE, toolchain
from duto_runtime import sandbox
from duto_runtime.sdk.message import Batch, Message
from duto_runtime.sdk.node import Context
from duto_runtime.sdk.nodetype import BuildFailed, Flaw, Workshop
from duto_runtime.sdk.settings import Unresolved
from tests.support.servers import obtaining

HEAD = 'package main\n\nimport "duto"\n\n'
PROCESS = "func Process(m duto.Message) ([]duto.Message, error) {\n\treturn []duto.Message{m}, nil\n}\n"
SHOUTING = """package main

import (
	"duto"
	"modules.test/shout"
)

func Process(m duto.Message) ([]duto.Message, error) {
	return []duto.Message{{Value: shout.Loud(m.Value)}}, nil
}
"""


@pytest.fixture
def workshop(programs, tmp_path):
    """Nothing is built yet, but Go's own cache is the warm, shared one."""
    with obtaining():
        programs.find("go")
    shared = programs.cache / "go-functions" / "gocache"
    shared.mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache" / "go-functions").mkdir(parents=True)
    (tmp_path / "cache" / "go-functions" / "gocache").symlink_to(shared)
    return Workshop(cache=tmp_path / "cache", program=programs.find)


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    """Makes a module proxy in a folder. Returns a function that publishes a module there."""

    def publish(path, version, code, requires="", files=()):
        folder = tmp_path / "proxy" / path / "@v"
        folder.mkdir(parents=True, exist_ok=True)
        manifest = f"module {path}\n\ngo 1.21\n{requires}\n"
        (folder / "list").write_text(version + "\n")
        (folder / f"{version}.info").write_text(f'{{"Version": "{version}"}}')
        (folder / f"{version}.mod").write_text(manifest)
        with zipfile.ZipFile(folder / f"{version}.zip", "w") as archive:
            archive.writestr(f"{path}@{version}/go.mod", manifest)
            archive.writestr(f"{path}@{version}/code.go", code)
            for name, content in files:
                archive.writestr(f"{path}@{version}/{name}", content)

    monkeypatch.setenv("GOENV", "off")
    monkeypatch.setenv("GOPROXY", (tmp_path / "proxy").as_uri())
    monkeypatch.setenv("GONOPROXY", "none")
    monkeypatch.setenv("GOSUMDB", "off")
    return publish


def build(workshop, source, **settings):
    return NODE.build(NODE.config(source=source, **settings), workshop)


def flaws(workshop, source, **settings):
    with pytest.raises(BuildFailed) as failure:
        build(workshop, source, **settings)
    return failure.value.flaws


def answer(built, value):
    context = Context(pipeline="p", pipeline_id="p", node=1, scratch=built.path.parents[2], build=built.path)
    node = NODE.load()(NODE.config(source="built"), context)
    try:
        node.open()
        return node.process(Batch.of([Message(value=value)]))[0].value
    finally:
        node.close()


def without_go(workshop):
    return Workshop(cache=workshop.cache, program=lambda name: pytest.fail("Go was run"))


def with_script(workshop, script):
    path = workshop.cache / "go"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return Workshop(cache=workshop.cache, program=lambda name: path)


@pytest.mark.parametrize(
    ("source", "line", "text"),
    [
        (HEAD + PROCESS + "var x int = missing\n", 8, "undefined: missing"),
        ("\ufeff" + (HEAD + PROCESS + "var x int = missing\n").replace("\n", "\r\n"), 8, "undefined: missing"),
        (HEAD + PROCESS + "func broken( {\n", 8, "syntax error"),
        (HEAD + PROCESS + "var x int\nvar x int\n", 9, "line 8: other declaration"),
        (HEAD + 'import "os"\n' + PROCESS, 5, '"os" imported and not used'),
        (HEAD + 'import "nosuch"\n' + PROCESS, 5, "nosuch is not in Go's standard library"),
        (HEAD + 'import "C"\n' + PROCESS, 5, "cgo"),
        (HEAD + 'import "os\n' + PROCESS, 5, "not terminated"),
        (HEAD + PROCESS + "// \0\n", 8, "NUL"),
        (HEAD + "var _ duto.Message\n", None, "declare func Process(m duto.Message)"),
        (HEAD + "func Process(m duto.Message) error { return nil }\n", 5, "declare func Process(m duto.Message)"),
        (HEAD + PROCESS + "func Init() {}\n", 8, "func Init() error"),
        (HEAD + PROCESS + "func main() {}\n", 8, "remove or rename main"),
        ("// Mine.\n" + HEAD.replace("main", "mine") + PROCESS, 2, "package main"),
        (PROCESS, 1, "package"),
        (SHOUTING, 5, 'no module in `modules` provides "modules.test/shout"'),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_a_mistake_is_one_plain_flaw_at_the_users_line(workshop, source, line, text):
    (flaw,) = flaws(workshop, source)
    assert (flaw.setting, flaw.line) == ("source", line), flaw
    assert text in flaw.message
    assert not any(inner in flaw.message for inner in (str(workshop.cache), "main.go", "process.go", "duto_host"))


def test_every_error_is_listed_and_a_repeat_needs_no_go(workshop):
    source = HEAD + PROCESS + "var a = one\nvar b = two\n"
    expected = (Flaw("source", "undefined: one", 8), Flaw("source", "undefined: two", 9))
    assert flaws(workshop, source) == expected
    assert flaws(without_go(workshop), source) == expected


def test_the_user_may_use_any_name_and_only_mention_init(workshop):
    names = "// func Init() error\nvar Serve, host, os, node, fmt, Message int\nfunc init() {}\n"
    assert answer(build(workshop, "//go:build ignore\n\n" + HEAD + PROCESS + names), b"x") == b"x"


def test_the_cache_goes_by_content(workshop):
    with ThreadPoolExecutor(3) as pool:
        (first,) = set(pool.map(lambda _: build(workshop, HEAD + PROCESS), range(3)))
    saved_on_windows = "\ufeff" + (HEAD + PROCESS).replace("\n", "\r\n")
    assert build(without_go(workshop), saved_on_windows, env={"A": Unresolved("a")}, routes=["b"]) == first
    assert build(workshop, HEAD + PROCESS + "// Edited.\n").key != first.key
    assert answer(first, b"x") == b"x"
    assert str(workshop.cache).encode() not in first.path.read_bytes()


def test_the_cache_drops_what_is_old_or_past_its_size(workshop, monkeypatch):
    monkeypatch.setattr(import_module("duto_nodes.transforms.go.build"), "MAX_CACHE_BYTES", 250)
    root = workshop.cache / "go-functions"
    for name, days in {"built/new": 0, "built/recent": 1, "built/excess": 2, "refused/old": 1}.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(bytes(100))
        os.utime(root / name, (time.time() - days * 86400,) * 2)
    built = build(workshop, HEAD + PROCESS)
    assert {path.name for path in (root / "built").iterdir()} == {"new", "recent", built.key}
    assert not [*(root / "refused").iterdir(), *(root / "work").iterdir()]


def test_go_sees_neither_dutos_variables_nor_the_users_flags(workshop, programs, monkeypatch, tmp_path):
    (tmp_path / "goenv").write_text("GOFLAGS=-no-such-flag\nGOOS=plan9\n")
    settings = {"DUTO_TOKEN": "hush", "GOFLAGS": "-hush", "GOWORK": "/hush", "GOENV": str(tmp_path / "goenv")}
    for name, value in {**settings, "GOPROXY": "off"}.items():
        monkeypatch.setenv(name, value)
    seen, go = shlex.quote(str(tmp_path / "seen")), shlex.quote(str(programs.find("go")))
    assert answer(build(with_script(workshop, f'env > {seen}; exec {go} "$@"'), HEAD + PROCESS), b"x") == b"x"
    assert "hush" not in (tmp_path / "seen").read_text()
    assert "GOPROXY=off" in (tmp_path / "seen").read_text()


def test_a_build_has_a_time_limit(workshop, monkeypatch):
    monkeypatch.setattr(toolchain, "BUILD_SECONDS", 0.1)
    (flaw,) = flaws(with_script(workshop, "sleep 600"), HEAD + PROCESS)
    assert "took more than 0.1 s" in flaw.message


def test_modules_come_at_the_listed_version_with_their_own_requirements(workshop, proxy):
    code = 'package shout\nimport "modules.test/mark"\nfunc Loud(b []byte) []byte { return append(b, mark.M+"%s"...) }'
    (flaw,) = flaws(workshop, SHOUTING, modules=["modules.test/shout@v1.0.0"])
    assert flaw.setting == "modules"
    assert "modules.test/shout" in flaw.message

    proxy("modules.test/mark", "v0.1.0", 'package mark\nconst M = "!"')
    for version in ("v1.0.0", "v1.1.0"):
        proxy("modules.test/shout", version, code % version, "require modules.test/mark v0.1.0")
    for version in ("v1.0.0", "v1.1.0"):
        built = build(workshop, SHOUTING, modules=[f"modules.test/shout@{version}"])
        assert answer(built, b"oi") == b"oi!" + version.encode()


@pytest.mark.skipif(not sandbox.abi(), reason="The sandbox needs Linux with Landlock")
def test_a_build_reads_no_file_of_the_machine(workshop, proxy, tmp_path):
    (key := tmp_path / "master.key").write_text("hush\n")
    code = "package shout\nfunc Loud(b []byte) []byte { return b }"
    proxy("modules.test/shout", "v1.0.0", code, files=[("key.s", f'#include "{key}"\n')])
    (flaw,) = flaws(workshop, SHOUTING, modules=["modules.test/shout@v1.0.0"])
    assert "permission denied" in flaw.message or "no such file" in flaw.message
    assert "hush" not in flaw.message

    # Go follows the `replace` of the main module alone, which is Duto's.
    (tmp_path / "mark").mkdir()
    (tmp_path / "mark" / "go.mod").write_text("module modules.test/mark")
    (tmp_path / "mark" / "mark.go").write_text('package mark\nconst M = "hush"')
    proxy("modules.test/mark", "v0.1.0", 'package mark\nconst M = "!"')
    code = 'package shout\nimport "modules.test/mark"\nfunc Loud(b []byte) []byte { return []byte(mark.M) }'
    replaced = f"require modules.test/mark v0.1.0\nreplace modules.test/mark => {tmp_path / 'mark'}"
    proxy("modules.test/shout", "v1.1.0", code, replaced)
    assert answer(build(workshop, SHOUTING, modules=["modules.test/shout@v1.1.0"]), b"") == b"!"

    for pattern in (key, "../../../../master.key"):
        source = f'{HEAD}import _ "embed"\n//go:embed {pattern}\nvar key string\n{PROCESS}'
        assert "invalid pattern" in flaws(workshop, source)[0].message


def test_a_nested_module_is_not_fetched_at_its_latest_version(workshop, proxy):
    proxy("modules.test/shout", "v1.0.0", "package shout")
    proxy("modules.test/shout/nested", "v1.0.0", "package shout\nfunc Loud(b []byte) []byte { return b }")
    (flaw,) = flaws(workshop, SHOUTING.replace('shout"', 'shout/nested"'), modules=["modules.test/shout@v1.0.0"])
    assert flaw.line == 5
    assert 'provides "modules.test/shout/nested"' in flaw.message


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"modules": ["a.test/b"]}, "exact version"),
        ({"modules": ["a.test/b@latest"]}, "exact version"),
        ({"modules": ["a.test/b@v1.0.0\n"]}, "exact version"),
        ({"modules": ["a.test/b@v1.0.0\nreplace a.test/b => ./c"]}, "exact version"),
        ({"modules": ["-a.test/b@v1.0.0"]}, "exact version"),
        ({"modules": ["a.test/../b@v1.0.0"]}, "exact version"),
        ({"modules": ["a.test/b@v1.0.0", "a.test/b@v1.1.0"]}, "each module once"),
        ({"routes": ["a", "a"]}, "each route once"),
        ({"routes": ["A b"]}, "pattern"),
        ({"env": {"A=B": "c"}}, "not a valid variable name"),
        ({"env": {"DUTO_CHANNEL": "c"}}, "Duto's own"),
        ({"env": {"A": "b\0"}}, "NUL"),
        ({"timeout": 0}, "greater than"),
        ({"source": "\ud800"}, "valid string"),
    ],
)
def test_bad_settings_are_refused(settings, text):
    with pytest.raises(ValidationError, match=text):
        NODE.config(**{"source": HEAD + PROCESS, **settings})


def test_routes_are_traits():
    assert NODE.config(source=HEAD + PROCESS, routes=["a", "b"]).traits().routes == ("a", "b")
