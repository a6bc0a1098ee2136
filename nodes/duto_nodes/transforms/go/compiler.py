"""Turns a user's file into an executable, or into flaws at the user's own lines."""

import re
import shutil
from pathlib import Path

from duto_i18n import tr
from duto_nodes.transforms.go.toolchain import BUILD_FLAGS, Outcome, Toolchain
from duto_runtime.sdk.nodetype import BuildFailed, Flaw

SDK = Path(__file__).with_name("sdk")

MAIN = """\
package main

import duto_host_d07a "duto"

func main() {
	duto_host_d07a.Serve(
		Process,
		Init,
	)
}
"""
"""Go compiles this before the user's file, so a second `main` is reported at the user's line."""

_WRONG_AT_MAIN_LINE = {
    7: ("Process", tr("declare func Process(m duto.Message) ([]duto.Message, error), with exactly these types")),
    8: ("Init", tr("declare Init as func Init() error, or give it another name")),
}
_ERROR = re.compile(r"^(?:\./)?(main|process)\.go:(\d+)(?::\d+)?: (.*(?:\n\t.*)*)", re.MULTILINE)
_PROGRESS = re.compile(r"^(#|go: (downloading|finding|found) ).*\n", re.MULTILINE)
_MAX_MESSAGE = 2000


class SourceRefused(BuildFailed):
    """A failure that trying again would not mend, unlike a failed download."""


def compile_function(go: Toolchain, source: str, modules: list[str]) -> Path:
    shutil.copytree(SDK, go.folder / "sdk", copy_function=shutil.copyfile)
    (go.folder / "sdk").chmod(0o700)
    (go.folder / "process.go").write_text(source, encoding="utf-8")
    _require(go.run("mod", "init", "function"), source)
    _require(go.run("mod", "edit", "-require=duto@v0.0.0", "-replace=duto=./sdk"), source)
    imports = _read_imports(go, source)
    paths = [module.partition("@")[0] for module in modules]
    _refuse_imports(source, [name for name in imports if not any(f"{name}/".startswith(f"{p}/") for p in paths)])
    if modules:
        _require(go.run("mod", "edit", *(f"-require={module}" for module in modules)), source, "modules")
        _fetch(go, source, imports)

    # Only the compiler can tell whether Init is declared or merely mentioned.
    outcome = _link(go, with_init="Init" in source)
    if re.search(r"main\.go:8:\d+: undefined: Init", outcome.errors):
        outcome = _link(go, with_init=False)
    _require(outcome, source, "modules" if modules else "source")
    return go.folder / "function"


def _read_imports(go: Toolchain, source: str) -> list[str]:
    """Check the top of the file, without any download, and return its imports from outside the standard library."""
    listing = go.run("list", "-e", "-mod=readonly", "-f", "{{.Name}}{{range .Imports}} {{.}}{{end}}", "process.go")
    if "no Go source files" in listing.errors and (line := _line(source, '["`]C["`]')):
        raise SourceRefused(Flaw("source", tr('a function is built without cgo: remove the import of "C"'), line))
    _require(listing, source)
    package, *imports = listing.output.rstrip().split(" ")
    if package != "main":
        line = _line(source, r"^[ \t]*package\b") or 1
        raise SourceRefused(Flaw("source", tr("the file must start with: package main"), line))
    return [name for name in imports if "." in name.partition("/")[0].strip(".")]


def _fetch(go: Toolchain, source: str, imports: list[str]) -> None:
    """Download every package that the source needs. What is wrong in the source itself is left for the compiler."""
    outcome = go.run("list", "-mod=mod", "-deps", "-f", "{{.Name}}", "duto", *imports)
    # Go looks for the latest version of a package that no required module has, which would not be repeatable.
    sought = re.findall(r"^go: finding module for package (\S+)", outcome.errors, re.MULTILINE)
    _refuse_imports(source, [name for name in imports if name in sought])
    _require(outcome, source, "modules")


def _refuse_imports(source: str, unprovided: list[str]) -> None:
    flaws = [
        Flaw(
            "source",
            tr(
                'no module in `modules` provides "{name}". Add the one that does, as PATH@VERSION, like {name}@v1.2.3',
                name=name,
            ),
            _line(source, f'["`]{re.escape(name)}["`]'),
        )
        for name in unprovided
    ]
    if flaws:
        raise SourceRefused(*flaws)


def _link(go: Toolchain, *, with_init: bool) -> Outcome:
    (go.folder / "main.go").write_text(MAIN if with_init else MAIN.replace("Init,", ""), encoding="utf-8")
    # Naming the files makes Go disregard a build constraint, such as the usual `//go:build ignore`.
    return go.build(*BUILD_FLAGS, "-o", "function", "main.go", "process.go")


def _require(outcome: Outcome, source: str, setting: str = "source") -> None:
    """Raise if Go failed. What it does not place in the source is charged to `setting`."""
    if outcome.ok:
        return
    errors = _ERROR.findall(outcome.errors)
    compiled = "# command-line-arguments" in outcome.errors
    flaws = [_flaw(source, file, int(line), text) for file, line, text in errors if text != "too many errors"]
    if flaws and (compiled or setting == "source"):
        raise SourceRefused(*sorted(dict.fromkeys(flaws), key=lambda flaw: flaw.line or 0))
    text = _PROGRESS.sub("", outcome.errors).strip()
    raise BuildFailed(Flaw(setting, tr("Go could not build the function: {text}", text=text[:_MAX_MESSAGE])))


def _flaw(source: str, file: str, line: int, text: str) -> Flaw:
    if file == "main" and line in _WRONG_AT_MAIN_LINE:
        name, message = _WRONG_AT_MAIN_LINE[line]
        return Flaw("source", message, _line(source, rf"^[ \t]*(func|var|type|const)\s+{name}\b"))
    if text.startswith(("main redeclared", "cannot declare main")):
        message = tr("remove or rename main: Duto adds its own. Set things up in func Init() error")
        return Flaw("source", message, line if file == "process" else None)
    text = re.sub(r"(?:\./)?process\.go:(\d+)(?::\d+)?", r"line \1", text)
    text = re.sub(r"is not in std \(.*\)", "is not in Go's standard library", text)
    return Flaw("source", text[:_MAX_MESSAGE], line if file == "process" else None)


def _line(source: str, pattern: str) -> int | None:
    found = re.search(pattern, source, re.MULTILINE)
    return source.count("\n", 0, found.end()) + 1 if found else None
