/** How a node is doing, in one word, and a pipeline by its worst node. */

import { Group, Text } from "@mantine/core";
import { CircleAlert, CircleCheck, CircleDashed, CirclePause, CircleStop, Hourglass, Snail } from "lucide-react";
import type { Schemas } from "../../api/client";
import { defineWords } from "../../text/words";

export type Node = Schemas["NodeStatus"];
export type Pipeline = Schemas["PipelineStatus"];
/** What each tab of a node is given: the name of its pipeline, and its status. */
export type OfNode = { name: string; node: Node };

export const useHealthNames = defineWords({
  failing: ["Failing", "Com falha"],
  waiting: ["Waiting for Kafka", "Aguardando o Kafka"],
  stalled: ["Stalled", "Sem progresso"],
  behind: ["Behind", "Em atraso"],
  starting: ["Starting", "Iniciando"],
  paused: ["Paused", "Em pausa"],
  stopped: ["Stopped", "Parado"],
  running: ["Running", "Em execução"],
});

/** The worst first. */
const LOOKS = {
  failing: { colour: "red", icon: CircleAlert },
  waiting: { colour: "red", icon: Hourglass },
  stalled: { colour: "orange", icon: Hourglass },
  behind: { colour: "orange", icon: Snail },
  starting: { colour: "blue", icon: CircleDashed },
  paused: { colour: "yellow", icon: CirclePause },
  stopped: { colour: "gray", icon: CircleStop },
  running: { colour: "teal", icon: CircleCheck },
};
export type Health = keyof typeof LOOKS;

/** `kafkaError` is the pipeline's error, which a node shares while Kafka does not answer. */
export function healthOf(node: Node, kafkaError?: string | null): Health {
  if (kafkaError && node.error && node.state !== "failing") return "waiting";
  return node.stalled && node.state !== "failing" ? "stalled" : node.state;
}

/** Returns the pipeline's worst health, with the nodes that are in that state. */
export function worstOf({ nodes, bottleneck, error }: Pipeline): [Health, Node[]] {
  for (const health of Object.keys(LOOKS) as Health[]) {
    const found = nodes.filter((node) =>
      health === "behind" ? node.id === bottleneck?.node : healthOf(node, error) === health,
    );
    if (found.length) return [health, found];
  }
  return ["stopped", []];
}

/** Messages a second: what an Input takes in, and what any other node reads. */
export function rateOf(node: Node): number | undefined {
  if (node.state === "paused") return 0;
  return node.group ? node.rates?.read : node.rates?.written;
}

export function HealthMark({ health, size = "sm" }: { health: Health; size?: "xs" | "sm" }) {
  const { colour, icon: Icon } = LOOKS[health];
  return (
    <Group gap={6} wrap="nowrap">
      <Icon size={size === "xs" ? 14 : 16} color={`var(--mantine-color-${colour}-text)`} aria-hidden />
      <Text size={size} fw={health === "running" ? undefined : 600} style={{ whiteSpace: "nowrap" }}>
        {useHealthNames()[health]}
      </Text>
    </Group>
  );
}
