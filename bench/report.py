"""The figures, and whether they meet the targets."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

import psutil

from bench.job import Job
from bench.run import Run
from bench.testbed import Testbed
from bench.usage import Usage
from duto_deploy.broker.jars import KAFKA_VERSION

MEGABYTE = 1_000_000
MEMORY_LIMIT = 300 * MEGABYTE
"""For each process of each node."""


def preamble(testbed: Testbed, messages: int, runs: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("duto", "confluent-kafka", "psycopg"))
    flags = {"java": "--version", "postgres": "--version", "go": "version"}
    programs = [subprocess.check_output([testbed.programs.find(name), flag], text=True) for name, flag in flags.items()]
    return f"""\
Hardware  {len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, \
{psutil.virtual_memory().total / 1e9:.0f} GB, Linux {platform.release()}; load {os.getloadavg()[0]:.1f}
Versions  {libraries}, Python {platform.python_version()}, Kafka {KAFKA_VERSION}
          {"; ".join(output.splitlines()[0] for output in programs)}
Method    {messages:,} messages, {runs} timed run(s) after a warm-up. All share the cores. Results are read back.
          Beside a peer both are running and warm; beside a baseline both clocks include process start.
          Figures are medians, with their range. Peak memory is the kernel's resident high-water mark."""


def progress(number: int, run: Run) -> str:
    return f"  {f'run {number}':<20}Duto {run.duto.seconds:.2f} s, baseline {run.baseline.seconds:.2f} s"


@dataclass(frozen=True)
class Summary:
    job: type[Job]
    messages: int
    runs: list[Run]

    @property
    def ratio(self) -> float:
        """Returns the ratio of the median rates."""
        duto, baseline = self._rates()
        return median(duto) / median(baseline)

    @property
    def peak_bytes(self) -> int:
        """Returns the highest peak memory of any of the pipeline's processes."""
        timed = [usage.peak_bytes for run in self.runs for usage in (run.duto.process, run.duto.children) if usage]
        return max(timed + [peak for run in self.runs for peak in run.other_peaks.values()])

    @property
    def met(self) -> bool:
        return self.ratio >= self.job.target and self.peak_bytes <= MEMORY_LIMIT

    def __str__(self) -> str:
        duto, baseline = self._rates()
        others = {name: max(run.other_peaks[name] for run in self.runs) for name in self.runs[0].other_peaks}
        lines = {
            "Duto": _spread(duto),
            "baseline": f"{_spread(baseline)}: {self.job.rival}",
            "ratio": f"{self.ratio:.3f}, target {self.job.target}: {met_text(self.ratio >= self.job.target)}",
            "node's process": self._cost([run.duto.process for run in self.runs]),
            "its children": self._cost([run.duto.children for run in self.runs]) or "none",
            "baseline's process": self._cost([run.baseline.process for run in self.runs]),
            "other nodes": ", ".join(f"{name} peak {_megabytes(peak)}" for name, peak in others.items()),
            "largest process": f"{_megabytes(self.peak_bytes)}, limit {_megabytes(MEMORY_LIMIT)}: "
            + met_text(self.peak_bytes <= MEMORY_LIMIT),
        }
        return "\n".join(f"  {label:<20}{text}" for label, text in lines.items() if text)

    def _rates(self) -> tuple[list[float], list[float]]:
        return (
            [self.messages / run.duto.seconds for run in self.runs],
            [self.messages / run.baseline.seconds for run in self.runs],
        )

    def _cost(self, usages: list[Usage | None]) -> str:
        known = [usage for usage in usages if usage]
        if not known:
            return ""
        cpu = median(usage.cpu_seconds for usage in known) * 1_000_000 / self.messages
        return f"{cpu:.1f} CPU s per million, peak {_megabytes(max(usage.peak_bytes for usage in known))}"


def _spread(rates: list[float]) -> str:
    return f"{median(rates):,.0f} messages/s ({min(rates):,.0f} to {max(rates):,.0f})"


def _megabytes(size: int) -> str:
    return f"{size / MEGABYTE:.0f} MB"


def met_text(met: bool) -> str:
    return "met" if met else "MISSED"
