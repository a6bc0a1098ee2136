"""Defines what a race measures, and checks it against its target."""

from dataclasses import dataclass, field
from statistics import median

from bench.report import met_text


@dataclass(frozen=True)
class Figure:
    """One quantity, with a value for each run."""

    name: str
    unit: str
    duto: list[float]
    peer: list[float] = field(default_factory=list)
    peer_name: str = ""
    more_is_better: bool = False
    lead: float | None = None
    """The target: how many times better than the peer Duto must be."""
    limit: float | None = None
    """The target that Duto's own median must stay under."""

    @property
    def ratio(self) -> float:
        """Returns how many times better Duto's median is."""
        ours, theirs = median(self.duto), median(self.peer)
        return ours / theirs if self.more_is_better else theirs / max(ours, 1e-9)

    @property
    def met(self) -> bool:
        return self._leads and self._within

    @property
    def _leads(self) -> bool:
        return self.lead is None or self.ratio >= self.lead

    @property
    def _within(self) -> bool:
        return self.limit is None or median(self.duto) < self.limit

    def __str__(self) -> str:
        parts = [f"Duto {_spread(self.duto)}"]
        if self.peer:
            parts += [f"{self.peer_name} {_spread(self.peer)}", f"lead {self.ratio:.2f}"]
        if self.lead is not None:
            parts.append(f"target {self.lead:g}: {met_text(self._leads)}")
        if self.limit is not None:
            parts.append(f"limit {self.limit:g}: {met_text(self._within)}")
        return f"  {f'{self.name}, {self.unit}':<44}{'; '.join(parts)}"


def _spread(values: list[float]) -> str:
    middle, low, high = (f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in (median(values), min(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"
