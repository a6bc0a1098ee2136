"""Compiles a user's Go file to an executable, or reports its errors at the user's own line numbers."""

import re
import shutil
from pathlib import Path

from duto_i18n import tr
from duto_nodes.transforms.go.toolchain import BUILD_FLAGS, CommandResult, Toolchain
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
"""  # verbatim
"""The program's entry point. Go compiles it first, so a second `main` is reported at the user's line."""

_FIXES_BY_MAIN_LINE = {
    7: ("Process", tr("declare func Process(m duto.Message) ([]duto.Message, error), with exactly these types")),
    8: ("Init", tr("declare Init as func Init() error, or give it another name")),
}
_ERROR = re.compile(r"^(?:\./)?(main|process)\.go:(\d+)(?::\d+)?: (.*(?:\n\t.*)*)", re.MULTILINE)
_PROGRESS = re.compile(r"^(#|go: (downloading|finding|found) ).*\n", re.MULTILINE)
_MAX_ERROR_CHARACTERS = 2000


class InvalidSource(BuildFailed):
    """The source has errors. Unlike a failed download, trying again would not fix them."""


def compile_function(go: Toolchain, source: str, modules: list[str]) -> Path:
    shutil.copytree(SDK, go.folder / "sdk", copy_function=shutil.copyfile)
    (go.folder / "sdk").chmod(0o700)
    (go.folder / "process.go").write_text(source, encoding="utf-8")
    _require_success(go.run("mod", "init", "function"), source)
    _require_success(go.run("mod", "edit", "-require=duto@v0.0.0", "-replace=duto=./sdk"), source)
    imports = _read_imports(go, source)
    paths = [module.partition("@")[0] for module in modules]
    unprovided = [name for name in imports if not any(f"{name}/".startswith(f"{path}/") for path in paths)]
    _reject_imports(source, unprovided)
    if modules:
        _require_success(go.run("mod", "edit", *(f"-require={module}" for module in modules)), source, "modules")
        _download_modules(go, source, imports)

    # Only the compiler can tell whether Init is declared or merely mentioned.
    result = _compile(go, with_init="Init" in source)
    if re.search(r"main\.go:8:\d+: undefined: Init", result.errors):
        result = _compile(go, with_init=False)
    _require_success(result, source, "modules" if modules else "source")
    return go.folder / "function"


def _read_imports(go: Toolchain, source: str) -> list[str]:
    """Checks the top of the file, without any download, and returns its imports from outside the standard library."""
    listing = go.run("list", "-e", "-mod=readonly", "-f", "{{.Name}}{{range .Imports}} {{.}}{{end}}", "process.go")
    if "no Go source files" in listing.errors and (line := _find_line(source, '["`]C["`]')):
        raise InvalidSource(Flaw("source", tr('a function is built without cgo: remove the import of "C"'), line))
    _require_success(listing, source)
    package, *imports = listing.output.rstrip().split(" ")
    if package != "main":
        line = _find_line(source, r"^[ \t]*package\b") or 1
        raise InvalidSource(Flaw("source", tr("the file must start with: package main"), line))
    return [name for name in imports if "." in name.partition("/")[0].strip(".")]


def _download_modules(go: Toolchain, source: str, imports: list[str]) -> None:
    """Downloads every package that the source needs. Errors in the source itself are left for the compiler."""
    result = go.run("list", "-mod=mod", "-deps", "-f", "{{.Name}}", "duto", *imports)
    # Go looks for the latest version of a package that no required module has, which would not be repeatable.
    unresolved = re.findall(r"^go: finding module for package (\S+)", result.errors, re.MULTILINE)
    _reject_imports(source, [name for name in imports if name in unresolved])
    _require_success(result, source, "modules")


def _reject_imports(source: str, unprovided: list[str]) -> None:
    flaws = [
        Flaw(
            "source",
            tr(
                'no module in `modules` provides "{name}". Add the one that does, as PATH@VERSION, like {name}@v1.2.3',
                name=name,
            ),
            _find_line(source, f'["`]{re.escape(name)}["`]'),
        )
        for name in unprovided
    ]
    if flaws:
        raise InvalidSource(*flaws)


def _compile(go: Toolchain, *, with_init: bool) -> CommandResult:
    (go.folder / "main.go").write_text(MAIN if with_init else MAIN.replace("Init,", ""), encoding="utf-8")
    # Naming the files makes Go disregard a build constraint, such as the usual `//go:build ignore`.
    return go.build(*BUILD_FLAGS, "-o", "function", "main.go", "process.go")


def _require_success(result: CommandResult, source: str, setting: str = "source") -> None:
    """Raises if Go failed. An error that has no line in the source is reported against `setting`."""
    if result.ok:
        return
    errors = _ERROR.findall(result.errors)
    compiled = "# command-line-arguments" in result.errors
    flaws = [_to_flaw(source, file, int(line), text) for file, line, text in errors if text != "too many errors"]
    if flaws and (compiled or setting == "source"):
        raise InvalidSource(*sorted(dict.fromkeys(flaws), key=lambda flaw: flaw.line or 0))
    text = _PROGRESS.sub("", result.errors).strip()
    raise BuildFailed(Flaw(setting, tr("Go could not build the function: {error}", error=text[:_MAX_ERROR_CHARACTERS])))


def _to_flaw(source: str, file: str, line: int, text: str) -> Flaw:
    if file == "main" and line in _FIXES_BY_MAIN_LINE:
        name, message = _FIXES_BY_MAIN_LINE[line]
        return Flaw("source", message, _find_line(source, rf"^[ \t]*(func|var|type|const)\s+{name}\b"))
    if text.startswith(("main redeclared", "cannot declare main")):
        message = tr("remove or rename main: Duto adds its own. Set things up in func Init() error")
        return Flaw("source", message, line if file == "process" else None)
    text = re.sub(r"(?:\./)?process\.go:(\d+)(?::\d+)?", r"line \1", text)
    text = re.sub(r"is not in std \(.*\)", "is not in Go's standard library", text)
    return Flaw("source", text[:_MAX_ERROR_CHARACTERS], line if file == "process" else None)


def _find_line(source: str, pattern: str) -> int | None:
    match = re.search(pattern, source, re.MULTILINE)
    return source.count("\n", 0, match.end()) + 1 if match else None
