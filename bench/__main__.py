"""The command line of the benchmarks."""

import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from bench import control_plane, medallion, report, scale_out
from bench.clock import Failed
from bench.job import Job
from bench.jobs import installed_jobs
from bench.races import chart
from bench.races.figures import Figure
from bench.races.programme import PEER_RACES, Race, mirror_races
from bench.run import Run, run_once
from bench.testbed import Testbed, real_testbed
from duto_controlplane.errors import ApiError
from duto_deploy.errors import DeployError
from tests.support.connect import ConnectError

_SURVEYS = {"control-plane": control_plane.run, "scale-out": scale_out.run}
"""Benchmarks that drain no backlog."""
_MEDALLION = "medallion"
"""It needs no server, so it runs before any is started."""
_GROUPS = {"peers": list(PEER_RACES), "mirrors": list(mirror_races(with_peer=True))}
"""Each name stands for several races."""
_NAMES = [*_GROUPS["peers"], *_GROUPS["mirrors"], _MEDALLION, *installed_jobs(), *_SURVEYS]
_MESSAGES = 1_000_000

Leads = list[tuple[str, Figure]]


def main(
    jobs: Annotated[
        list[str] | None,
        typer.Argument(
            help=f"By default all: {', '.join(_NAMES)}. `peers` is the first {len(PEER_RACES)}, and `mirrors` is "
            "those that start with `mirror-`."
        ),
    ] = None,
    messages: Annotated[
        int | None,
        typer.Option(min=1, help=f"The backlog. Targets are set for {_MESSAGES:,}, or {medallion.ROWS:,} CSV rows."),
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Timed runs of each job, after one warm-up.")] = 3,
    chart_file: Annotated[Path | None, typer.Option("--chart", help="Draw the leads over peers, as SVG.")] = None,
    debezium: Annotated[bool, typer.Option(help="Run Debezium beside Duto in the mirrors' races.")] = True,
) -> None:
    """Run a real Duto beside its peers and bare baselines. Exits 1 if a result is wrong or a target is missed."""
    jobs = [name for job in jobs or () for name in _GROUPS.get(job, [job])]
    if unknown := [name for name in jobs if name not in _NAMES]:
        raise typer.BadParameter(f"there is no job {unknown[0]}. Choose from {', '.join(_NAMES)}")
    if sys.platform != "linux":
        sys.exit("The benchmarks need Linux, whose /proc gives each process's peak memory.")
    names, failed = jobs or _NAMES, []
    if _MEDALLION in names and not _passes(_MEDALLION, partial(medallion.run, messages or medallion.ROWS, runs)):
        failed.append(_MEDALLION)
    if on_testbed := [name for name in names if name != _MEDALLION]:
        leads: Leads = []
        races = PEER_RACES | mirror_races(with_peer=debezium)
        failed += _failures(on_testbed, races, messages or _MESSAGES, runs, leads)
        if chart_file:
            chart_file.write_text(chart.svg(leads))
    print(f"\nNot met: {', '.join(failed)}" if failed else "\nEvery result is right and every target is met.")
    raise typer.Exit(1 if failed else 0)


def _failures(names: list[str], races: dict[str, Race], messages: int, runs: int, leads: Leads) -> list[str]:
    try:
        with real_testbed() as testbed:
            print(report.preamble(testbed, messages, runs), flush=True)
            run = partial(_run_on_testbed, testbed, races, messages, runs, leads)
            return [name for name in names if not _passes(name, partial(run, name))]
    except DeployError as error:
        sys.exit(str(error))


def _run_on_testbed(
    testbed: Testbed, races: dict[str, Race], messages: int, runs: int, leads: Leads, name: str
) -> bool:
    if race := races.get(name):
        print(race.title, flush=True)
        figures = race.run(testbed, messages, runs)
        print(*figures, sep="\n", flush=True)
        leads += [(f"{race.title}: {figure.name}", figure) for figure in figures if figure.lead]
        return all(figure.met for figure in figures)
    return (
        _SURVEYS[name](testbed, runs) if name in _SURVEYS else _drain(installed_jobs()[name], testbed, messages, runs)
    )


def _passes(name: str, benchmark: Callable[[], bool]) -> bool:
    print(f"\n{name}: ", end="")
    try:
        return benchmark()
    except (Failed, ApiError, ConnectError) as error:
        print(f"  FAILED: {error}", flush=True)
        return False


def _drain(kind: type[Job], testbed: Testbed, messages: int, runs: int) -> bool:
    print(kind.title, flush=True)
    results: list[Run] = []
    if kind.share < 1:
        messages = max(1, int(messages * kind.share))
        print(f"  with {messages:,} messages", flush=True)
    run_once(kind(testbed, max(1, messages // 10)))
    for number in range(runs):
        results.append(run_once(kind(testbed, messages), baseline_first=number % 2 == 1))
        print(report.progress(number + 1, results[-1]), flush=True)
    summary = report.Summary(kind, messages, results)
    print(summary, flush=True)
    return summary.met


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the peers are stopped
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app(prog_name="python -m bench")
