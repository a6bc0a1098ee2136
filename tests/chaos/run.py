"""One seed: rounds of overlapping faults under load, and then the check."""

import json
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tests.chaos import schedule
from tests.chaos.checker import check
from tests.chaos.faults import Missed
from tests.chaos.faults.publishing import republish, roll_back

_ROUND = (3, 5)
_MOST_MISSES = 8
_CRASH = re.compile(r"The process (exited with status (?!0|3\b)|was killed by (?!SIGKILL|SIGTERM)|was killed as hung)")


@dataclass
class Outcome:
    hits: Counter = field(default_factory=Counter)
    """The number of faults that took effect, by kind."""
    recoveries: list = field(default_factory=list)
    """Each round's seconds from its last fault's end until every key flowed again, and its faults."""
    acknowledged: int = 0
    unanswered: int = 0
    dead_letters: int = 0
    retried_requests: int = 0
    breaches: list = field(default_factory=list)
    crashes: list = field(default_factory=list)
    """Processes that ended in a way that no fault explains."""


def run(rig, faults, say=print):
    """Raises `AssertionError` if the pipeline does not recover. A fault that misses is tried again in a later round."""
    outcome, waiting, misses = Outcome(), list(faults), Counter()
    chance = random.Random(faults[0].seed)
    with rig.load:
        rig.wait_flowing()
        while waiting:
            together = schedule.take_round(waiting, chance.randint(*_ROUND))
            for fault in _play(rig, together, outcome, say):
                misses[fault.seed] += 1
                assert misses[fault.seed] < _MOST_MISSES, f"{fault.kind.__name__} keeps missing"
                if fault.kind is roll_back and not any(each.kind is republish for each in waiting):
                    waiting.append(fault._replace(kind=republish))
                waiting.append(fault._replace(delay=0))
    return check_run(rig, outcome)


def check_run(rig, outcome):
    evidence, sent = rig.evidence(), rig.load.sent
    outcome.breaches = check(sent, evidence)
    if outcome.breaches:
        (rig.folder / "evidence.json").write_text(json.dumps({"sent": list(sent.values()), **vars(evidence)}))
    outcome.acknowledged = sum(message.acknowledged for message in sent.values())
    outcome.unanswered = len(sent) - outcome.acknowledged
    outcome.dead_letters = sum(map(len, evidence.dead_letters.values()))
    outcome.retried_requests = len(evidence.requests) - len({each.idempotency_key for each in evidence.requests})
    logs = (rig.home / "nodes" / "logs").rglob("*.log*")
    outcome.crashes = [
        f"{log.name}: {line}" for log in logs for line in log.read_text().splitlines() if _CRASH.search(line)
    ]
    return outcome


def _play(rig, faults, outcome, say):
    """Plays one round and waits for the recovery. Returns the faults that missed."""

    def strike(fault):
        time.sleep(fault.delay)
        began = time.strftime("%H:%M:%S")
        try:
            words = fault.kind(rig, random.Random(fault.seed), fault.target)
        except Missed as missed:
            say(f"  {began} {fault.kind.__name__} missed: {missed}")
            return False
        say(f"  {began} {fault.kind.__name__} {words}")
        return True

    with ThreadPoolExecutor(len(faults)) as pool:
        hits = list(pool.map(strike, faults))
    faults_ended = time.monotonic()
    rig.wait_flowing()
    kinds = [fault.kind.__name__ for fault, hit in zip(faults, hits, strict=True) if hit]
    outcome.hits.update(kinds)
    outcome.recoveries.append((seconds := time.monotonic() - faults_ended, kinds))
    say(f"{time.strftime('%H:%M:%S')} flowing again after {seconds:.1f} s; {outcome.hits.total()} faults so far")
    return [fault for fault, hit in zip(faults, hits, strict=True) if not hit]
