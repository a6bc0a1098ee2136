/** What the list of topics and a topic's page both show. */

import { Anchor, Text, Tooltip } from "@mantine/core";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";

export const useTopicWords = defineWords({
  topics: ["Topics", "Tópicos"],
  topic: ["Topic", "Tópico"],
  pipeline: ["Pipeline", "Pipeline"],
  node: ["Node", "Nó"],
  partition: ["Partition", "Partição"],
  partitions: ["Partitions", "Partições"],
  messages: ["Messages", "Mensagens"],
  retention: ["Retention", "Retenção"],
  group: ["Group", "Grupo"],
  groups: ["Groups", "Grupos"],
  lag: ["Lag", "Atraso"],
  draft: ["Draft", "Rascunho"],
  compacted: ["Compacted", "Compactado"],
  atMost: [
    "At most: some of these may be transaction markers",
    "No máximo: parte disso pode ser marcadores de transação",
  ],
});

export function Count({ of }: { of: { messages: number; exact: boolean } }) {
  const t = useTopicWords();
  const count = useFormat().number(of.messages);
  if (of.exact) return count;
  return (
    <Tooltip label={t.atMost}>
      <span>≤ {count}</span>
    </Tooltip>
  );
}

export function Retention({ topic }: { topic: Schemas["TopicStatus"] }) {
  const t = useTopicWords();
  const format = useFormat();
  return topic.compact ? t.compacted : format.duration(topic.retention_seconds);
}

export function Lag({ of: { lag, lag_exact } }: { of: { lag: number; lag_exact?: boolean } }) {
  return (
    <Text span inherit fw={lag ? 700 : undefined} c={lag ? "var(--mantine-color-orange-light-color)" : "dimmed"}>
      <Count of={{ messages: lag, exact: lag_exact !== false }} />
    </Text>
  );
}

/** Leads to a pipeline's live graph, or to one node in it. */
export function GraphLink({ pipeline, node, children }: { pipeline: string; node?: number; children: string }) {
  const to = `/pipelines/${encodeURIComponent(pipeline)}${node === undefined ? "" : `?node=${node}`}`;
  return (
    <Anchor component={Link} to={to} inherit ff="monospace" c="inherit" title={children} truncate>
      {children}
    </Anchor>
  );
}
