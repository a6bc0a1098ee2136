"""Runs seeded random faults against a loaded pipeline, on three brokers and on one machine, and checks what came."""

import argparse
import shutil
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from duto_deploy.programs import Programs, default_cache
from tests.chaos.cluster import Cluster
from tests.chaos.rig import Rig
from tests.chaos.run import run
from tests.chaos.schedule import KINDS, ONE_MACHINE, draw

SLOW_SECONDS = 15


def run_seed(seed, count, keep, *, one_machine):
    """Runs one seed. Returns its outcome, or None if it failed, in which case its logs stay."""
    folder, programs = Path(tempfile.mkdtemp(prefix=f"duto-chaos-{seed}-")), Programs(default_cache())
    with (folder / "faults.log").open("w", buffering=1) as log:

        def say(line):
            for file in (sys.stdout, log):
                file.write(f"{line}\n")
                file.flush()

        place = "one machine" if one_machine else "three brokers"
        say(f"Seed {seed}: {count} faults on {place}, with logs in {folder}")
        try:
            brokers = nullcontext() if one_machine else Cluster(folder, programs)
            with brokers as cluster, Rig(folder, cluster, programs, seed) as rig:
                outcome = run(rig, draw(seed, count, ONE_MACHINE if one_machine else KINDS), say)
            problems = [*outcome.breaches, *outcome.crashes]
        except Exception:
            problems = [traceback.format_exc()]
        for problem in problems:
            say(problem)
        if problems:
            say(f"Seed {seed} FAILED. Its logs are in {folder}. Again: make chaos ARGS={seed}")
            return None
        say(f"Seed {seed} passed, with {outcome.acknowledged:,} messages acknowledged")
    if not keep:
        shutil.rmtree(folder)
    return outcome


def summarise(outcomes):
    hits = sum((outcome.hits for outcome in outcomes.values()), Counter())
    print(f"Survived {hits.total()} faults over {len({seed for seed, _ in outcomes})} seeds:")
    for kind, count in sorted(hits.items()):
        print(f"{count:>12,} {kind}")
    print("Nothing lost, repeated or reordered among:")
    for name in ("acknowledged", "unanswered", "dead_letters", "retried_requests"):
        print(f"{sum(getattr(outcome, name) for outcome in outcomes.values()):>12,} {name.replace('_', ' ')}")
    rounds = [
        (seconds, seed, kinds) for (seed, _), outcome in outcomes.items() for seconds, kinds in outcome.recoveries
    ]
    times = [seconds for seconds, _, _ in rounds]
    print(f"Recovery after {len(times)} rounds: median {statistics.median(times):.1f} s, longest {max(times):.1f} s")
    for seconds, seed, kinds in sorted(rounds, reverse=True):
        if seconds > SLOW_SECONDS:
            print(f"  slow: {seconds:.1f} s in seed {seed}, after {', '.join(kinds)}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", default=[1, 2, 3, 4, 5])
    parser.add_argument("--faults", type=int, default=40, help="how many must hit on three brokers, in each seed")
    parser.add_argument("--local-faults", type=int, default=8, help="and how many on one machine")
    parser.add_argument("--keep", action="store_true", help="keep the logs of seeds that pass, too")
    arguments, began = parser.parse_args(), time.monotonic()
    counts = {False: arguments.faults, True: arguments.local_faults}
    if max(counts.values()) < 1:
        parser.error("--faults or --local-faults must be at least 1")
    outcomes = {
        (seed, one_machine): run_seed(seed, count, arguments.keep, one_machine=one_machine)
        for seed in arguments.seeds
        for one_machine, count in counts.items()
        if count > 0
    }
    print(f"\nTook {(time.monotonic() - began) / 60:.1f} minutes.")
    if passed := {stage: outcome for stage, outcome in outcomes.items() if outcome}:
        summarise(passed)
    if failed := sorted({seed for (seed, _), outcome in outcomes.items() if not outcome}):
        sys.exit(f"FAILED seeds: {', '.join(map(str, failed))}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    main()
