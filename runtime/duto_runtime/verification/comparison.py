"""Compares one destination table with its sources, and tells a difference from a change that is on its way.

Each check of the suspects happens between two moments at which the destination has all that the source had. The topic
shows which rows changed between them, even if they changed back.

- A row that did not change must equal the source's.
- A row that did change must equal one of the versions that the topic carried. So a row that never rests is judged too.
"""

import hashlib
from collections.abc import Mapping, Sequence

from duto_i18n import tr, trn
from duto_runtime.sdk.comparison import Incomparable, Row, RowId, TableChanged
from duto_runtime.verification.protocol import TableReport
from duto_runtime.verification.scan import Pair, scan_table
from duto_runtime.verification.suspects import Finding, Suspects

_BATCH_ROWS = 2000
_NO_ROW = "-"
"""The fingerprint of a delete, and of a row that the destination lacks."""


class Comparison:
    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs = pairs
        self.suspects = Suspects()
        self._pace = pairs[0].flow.pace

    def run(self) -> None:
        """Finds the differences, once the flows have caught up. Raises `TableChanged` if a table is altered."""
        try:
            scan_table(self.pairs, self.suspects)
            self._settle()
        except Exception:
            if self._is_unchanged():
                raise
            raise TableChanged from None
        if not self._is_unchanged():
            raise TableChanged

    def recheck(self) -> None:
        """Checks the differences again, after a repair. Raises `TableChanged` if that has altered the table."""
        self.suspects.reopen()
        self._settle()

    def claim_stray_rows(self) -> None:
        """Gives keys to the extra rows that never were in the topic, so that a repair can delete them."""
        [pair] = self.pairs
        for ids in self.suspects.keyless_batches(_BATCH_ROWS):
            keys = [id.encode() for id in ids]
            # The source may take such a key for another spelling of a live row's, as "010" is of 10.
            if not any(pair.flow.read_keys(keys)):
                found = zip(ids, pair.destination.identify(keys), keys, strict=True)
                self.suspects.record_keys(0, ((id, key) for id, read_back, key in found if read_back == id))

    def report(self, number: int, examples: int) -> TableReport:
        """Returns the result for one of the source tables."""
        pair, suspects = self.pairs[number], self.suspects
        return TableReport(
            node=pair.flow.output.node,
            input=pair.flow.input.node,
            table=pair.flow.table.name,
            topic=pair.flow.topic.name,
            destination=pair.destination.name,
            rows=pair.rows,
            missing=suspects.count(number, "missing"),
            extra=suspects.count(number, "extra"),
            different=suspects.count(number, "different"),
            examples=suspects.examples(number, examples),
            other_writer=self._find_other_writer(pair),
        )

    def _find_other_writer(self, pair: Pair) -> str | None:
        table = pair.destination.name
        if other := next((each for each in self.pairs if each is not pair), None):
            return tr("{table} also gets the rows of {other}", table=table, other=other.flow.table.name)
        if count := self.suspects.count_without_key(confirmed=True):
            return trn(
                "{table} has {count:,} row whose key is not in the topic",
                "{table} has {count:,} rows whose keys are not in the topic",
                count,
                table=table,
            )
        return None

    def _is_unchanged(self) -> bool:
        return all(pair.flow.table.is_unchanged() and pair.destination.is_unchanged() for pair in self.pairs)

    def _settle(self) -> None:
        if self.suspects.count_open():
            self._read_changes()
        while count := self.suspects.count_open():
            progress = trn(
                "{table}: checking {count:,} row again",
                "{table}: checking {count:,} rows again",
                count,
                table=self.pairs[0].flow.table.name,
            )
            for batch in self.suspects.open_batches(_BATCH_ROWS):
                self._pace.show(progress)
                self._check(batch)
            if not self.suspects.count_open():
                return
            self._read_changes()
            self.suspects.judge()
            if self.suspects.count_without_key(confirmed=False):
                self._find_keys()
                self.suspects.confirm_without_key()

    def _check(self, keys: Mapping[RowId, bytes | None]) -> None:
        """Reads these rows in the sources and in the destination, and clears those that are equal.

        A row with no key was in no source during the scan, and has had no message since.
        """
        ids = list(keys)
        expected = [self._read_source(pair, list(filter(None, keys.values()))) for pair in self.pairs]
        held = [pair.fetch(ids) for pair in self.pairs]
        findings = [finding for id in ids if (finding := self._find_difference(id, expected, held))]
        self.suspects.clear(keys.keys() - {finding.id for finding in findings})
        self.suspects.record_check(findings)

    @staticmethod
    def _read_source(pair: Pair, keys: Sequence[bytes]) -> dict[RowId, Row | None]:
        rows: dict[RowId, Row | None] = {}
        for messages in pair.flow.read_keys(keys):
            rows.update(zip(pair.identify(messages), pair.convert(messages), strict=True))
        return rows

    def _find_difference(
        self, id: RowId, expected: Sequence[Mapping[RowId, Row | None]], held: Sequence[Mapping[RowId, Row]]
    ) -> Finding | None:
        """Takes the rows of each source table, and the destination's rows as each of those tables sees them."""
        fingerprints = " ".join(_fingerprint(number, rows.get(id)) for number, rows in enumerate(held))
        sources = {number: row for number, rows in enumerate(expected) if (row := rows.get(id))}
        for number, row in sources.items():
            if (actual := held[number].get(id)) is None:
                return Finding(id, number, "missing", [], fingerprints)
            if actual != row:
                values = zip(self.pairs[number].destination.columns, row, actual, strict=True)
                columns = [name for name, one, other in values if one != other and one is not Incomparable.UNKNOWN]
                return Finding(id, number, "different", columns, fingerprints)
        return Finding(id, None, "extra", [], fingerprints) if not sources and id in held[0] else None

    def _read_changes(self) -> None:
        """Waits until the destination has all that the sources have now, and records the suspects' new messages."""
        watermarks = [pair.flow.table.watermark() for pair in self.pairs]
        for number, (pair, watermark) in enumerate(zip(self.pairs, watermarks, strict=True)):
            starts = pair.flow.loaded
            pair.flow.catch_up(watermark)
            if not pair.destination.is_unchanged():
                raise TableChanged
            for messages in pair.flow.read_topic(starts, pair.flow.loaded):
                ids = pair.identify(messages)
                suspected = self.suspects.select_open(ids)
                wanted = [(id, message) for id, message in zip(ids, messages, strict=True) if id in suspected]
                rows = zip(wanted, pair.convert([message for _, message in wanted]), strict=True)
                self.suspects.record_messages(
                    number, ((id, message.key, _fingerprint(number, row)) for (id, message), row in rows)
                )

    def _find_keys(self) -> None:
        """Looks for the extra rows' keys in the whole of each topic, which shows whether they came from there."""
        for number, pair in enumerate(self.pairs):
            for messages in pair.flow.read_topic({}, pair.flow.loaded, only_keys=True):
                self._pace.show(tr("{table}: looking for the extra rows in its topic", table=pair.flow.table.name))
                keys = (message.key for message in messages)
                self.suspects.record_keys(number, zip(pair.identify(messages), keys, strict=True))


def _fingerprint(source: int, row: Row | None) -> str:
    return _NO_ROW if row is None else hashlib.blake2b(repr((source, row)).encode(), digest_size=16).hexdigest()
