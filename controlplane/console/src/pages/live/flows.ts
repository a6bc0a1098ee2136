import { type Node, rateOf } from "./health";

/** What one node reads of another. */
export type Flow = {
  from: number;
  to: Node;
  topics: string[];
  lag?: number;
  exact: boolean;
  rate?: number;
  /** A node's rate is measured over all that it reads, so the part of each of several writers is an estimate. */
  estimated: boolean;
};

const RATE_SECONDS = 30;

export function flowsOf(nodes: Node[]): Flow[] {
  const written = new Map(nodes.map((node) => [node.id, node.rates?.written ?? 0]));
  return nodes.flatMap((to) => {
    const rate = rateOf(to);
    const parts = Array.from(
      Map.groupBy(to.sources ?? [], (source) => source.node),
      ([from, sources]) => {
        const lag = to.lag == null ? undefined : sources.reduce((sum, source) => sum + (source.lag ?? 0), 0);
        const offered = (written.get(from) ?? 0) + (lag ?? 0) / RATE_SECONDS;
        const exact = sources.every((source) => source.lag_exact);
        return { from, to, topics: sources.map((source) => source.topic), lag, exact, offered };
      },
    );
    const all = parts.reduce((sum, part) => sum + part.offered, 0);
    return parts.map(({ offered, ...part }) => ({
      ...part,
      rate: rate && rate * (all ? offered / all : 1 / parts.length),
      estimated: Boolean(rate) && parts.length > 1,
    }));
  });
}
