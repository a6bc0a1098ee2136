import { Badge, Box, Group, Paper, Stack, Text } from "@mantine/core";
import { Panel, useReactFlow, useViewportStore } from "@xyflow/react";
import { Snail } from "lucide-react";
import { type ReactNode, useEffect } from "react";
import { type Card, FIT, Graph, type Link } from "../../graph/Graph";
import { lookOf, useKindNames } from "../../graph/nodeTypes";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";
import { type Flow, flowsOf } from "./flows";
import { type Health, HealthMark, healthOf, type Node, type Pipeline, rateOf, useHealthNames } from "./health";
import { Endpoint, ReplayBar, replaying } from "./NodeFacts";

const useWords = defineWords({
  warning: ["Warning", "Aviso"],
  graph: ["Live graph", "Grafo ao vivo"],
  copies: ["Copies", "Cópias"],
  letters: ["Dead letters", "Rejeitadas"],
  rate: ["Rate", "Taxa"],
  lag: ["lag", "atraso"],
  of: ["of", "de"],
  topics: [(count: number) => `${count} topics`, (count: number) => `${count} tópicos`],
  bottleneck: ["Bottleneck", "Gargalo"],
  catches: [(time: string) => `catches up in about ${time}`, (time: string) => `fica em dia em cerca de ${time}`],
  never: ["is not catching up", "não está recuperando o atraso"],
});

const HEIGHT = { card: 160, extra: 34 };

type Props = { pipeline: Pipeline; selected?: string; onSelect: (id: string | null) => void };

export function LiveGraph({ pipeline: { nodes, bottleneck, error }, selected, onSelect }: Props) {
  const t = useWords();
  const format = useFormat();
  const kinds = useKindNames();
  const healths = useHealthNames();

  function card(node: Node): Card {
    const { kind, name, icon, colour } = lookOf(node.type);
    const health = healthOf(node, error);
    const slowest = node.id === bottleneck?.node;
    const title = node.label || name;
    const tones = { failing: "danger", waiting: "warning", stalled: "warning", paused: "muted" } as Record<
      string,
      Card["tone"]
    >;
    return {
      id: String(node.id),
      title,
      subtitle: `n${node.id} · ${node.label || !kind ? name : kinds[kind]}`,
      name: [`n${node.id} ${title}`, healths[health], slowest && t.bottleneck].filter(Boolean).join(", "),
      icon,
      colour,
      tone: tones[health] ?? (slowest ? "warning" : undefined),
      badge: slowest ? (
        <Badge color="orange">{t.bottleneck}</Badge>
      ) : (
        node.warning && <Badge color="yellow">{t.warning}</Badge>
      ),
      body: <Figures node={node} health={health} />,
      height: HEIGHT.card + (node.endpoint || replaying(node) ? HEIGHT.extra : 0),
    };
  }

  function link({ from, to, topics, lag, exact, rate, estimated }: Flow): Link {
    const speed = `${estimated ? "≈ " : ""}${format.rate(rate)}`;
    const held = Boolean(lag) && (to.id === bottleneck?.node || to.stalled || to.state === "failing");
    return {
      source: String(from),
      target: String(to.id),
      label: topics.length > 2 ? t.topics(topics.length) : topics.join("\n"),
      name: `n${from} → n${to.id}: ${speed}, ${t.lag} ${format.count(lag, exact)}`,
      detail: (
        <Box miw={64} style={{ whiteSpace: "nowrap", fontVariantNumeric: "tabular-nums" }}>
          <Text size="sm" fw={600}>
            {speed}
          </Text>
          <Text size="xs" fw={held ? 600 : undefined} c={held ? "var(--tone)" : "dimmed"}>
            {t.lag} {format.count(lag, exact)}
          </Text>
        </Box>
      ),
      tone: held ? "warning" : to.state === "paused" ? "muted" : undefined,
      animated: Boolean(rate),
    };
  }

  return (
    <Graph
      label={t.graph}
      cards={nodes.map(card)}
      links={flowsOf(nodes).map(link)}
      selected={selected}
      onSelect={onSelect}
    >
      <KeepInView shape={nodes.map((node) => node.id).join()} />
      {bottleneck && (
        <Panel position="top-left">
          <Paper px="sm" py={6} role="note" aria-label={t.bottleneck}>
            <Group gap="xs">
              <Snail size={16} color="var(--mantine-color-orange-text)" aria-hidden />
              <Text size="sm">
                <b>{t.bottleneck}:</b> n{bottleneck.node}{" "}
                {bottleneck.catch_up_seconds == null
                  ? t.never
                  : t.catches(format.duration(bottleneck.catch_up_seconds))}
              </Text>
            </Group>
          </Paper>
        </Panel>
      )}
    </Graph>
  );
}

function Figures({ node, health }: { node: Node; health: Health }) {
  const t = useWords();
  const format = useFormat();
  return (
    <Stack gap={5}>
      <HealthMark health={health} size="xs" />
      <Figure label={t.copies}>
        {node.replicas?.length} {t.of} {node.scale?.max}
      </Figure>
      <Figure label={t.rate}>{format.rate(rateOf(node))}</Figure>
      <Figure label={t.letters} alarming={Boolean(node.dead_letters)}>
        {format.number(node.dead_letters)}
      </Figure>
      {node.endpoint && <Endpoint url={node.endpoint} short />}
      {replaying(node) && <ReplayBar node={node} short />}
    </Stack>
  );
}

function Figure({ label, alarming, children }: { label: string; alarming?: boolean; children: ReactNode }) {
  return (
    <Group justify="space-between" wrap="nowrap">
      <Text size="xs" c="dimmed">
        {label}
      </Text>
      <Text size="xs" fw={600} c={alarming ? "red" : undefined} style={{ fontVariantNumeric: "tabular-nums" }}>
        {children}
      </Text>
    </Group>
  );
}

/** Fits the graph again when its room changes, as when a node opens, or when a publish adds or removes a node. */
function KeepInView({ shape }: { shape: string }) {
  const { fitView } = useReactFlow();
  const occasion = useViewportStore(({ width, height }) => width && height && `${width} ${height} ${shape}`);
  useEffect(() => {
    if (occasion) fitView(FIT);
  }, [occasion, fitView]);
  return null;
}
