import { ActionIcon, Anchor, Group, Table, Text, VisuallyHidden } from "@mantine/core";
import { Trash2 } from "lucide-react";
import { memo } from "react";
import { Link } from "react-router";
import { KINDS, kindOf, lookOf } from "../../graph/nodeTypes";
import { StateBadge } from "../../parts/PipelinePage";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";
import { HealthMark, type Node, type Pipeline, rateOf, worstOf } from "../live/health";

const useWords = defineWords({
  name: ["Name", "Nome"],
  state: ["State", "Estado"],
  version: ["Version", "Versão"],
  health: ["Health", "Saúde"],
  rate: ["Input rate", "Taxa de entrada"],
  lag: ["Lag", "Atraso"],
  letters: ["Dead letters", "Rejeitadas"],
  actions: ["Actions", "Ações"],
  blank: ["No nodes", "Sem nós"],
  remove: [(name: string) => `Delete ${name}`, (name: string) => `Excluir ${name}`],
});

export function PipelineHead({ deletable }: { deletable: boolean }) {
  const t = useWords();
  return (
    <Table.Thead style={{ whiteSpace: "nowrap" }}>
      <Table.Tr>
        <Table.Th>{t.name}</Table.Th>
        <Table.Th w={120}>{t.state}</Table.Th>
        <Table.Th w={80}>{t.version}</Table.Th>
        <Table.Th w="20%">{t.health}</Table.Th>
        {[t.rate, t.lag, t.letters].map((title) => (
          <Table.Th key={title} w="11%" ta="right">
            {title}
          </Table.Th>
        ))}
        {deletable && (
          <Table.Th w={60}>
            <VisuallyHidden>{t.actions}</VisuallyHidden>
          </Table.Th>
        )}
      </Table.Tr>
    </Table.Thead>
  );
}

/** Adds up a figure over the nodes. Returns null if no node has it. */
function total(nodes: Node[], figure: (node: Node) => number | null | undefined) {
  const known = nodes.map(figure).filter((each) => each != null);
  return known.length ? known.reduce((sum, each) => sum + each) : null;
}

/** Summarises the pipeline, like `HTTP → Go → PostgreSQL, SFTP`. */
function outline(nodes: Node[]) {
  const stages = KINDS.map((kind) =>
    nodes.filter(({ type }) => kindOf(type) === kind).map(({ type }) => lookOf(type).name),
  );
  return stages.flatMap((names) => (names.length ? [[...new Set(names)].join(", ")] : [])).join(" → ");
}

type Props = { pipeline: Pipeline; onDelete?: (name: string) => void };

export const PipelineRow = memo(function PipelineRow({ pipeline, onDelete }: Props) {
  const t = useWords();
  const format = useFormat();
  const { name, nodes, version } = pipeline;
  const [health, concerned] = worstOf(pipeline);
  const inputs = nodes.filter((node) => kindOf(node.type) === "input");
  const lag = total(nodes, (node) => node.lag);
  const exact = nodes.every((node) => node.lag_exact);
  return (
    <Table.Tr>
      <Table.Td>
        <Anchor component={Link} to={`/pipelines/${name}${version ? "" : "/edit"}`} ff="monospace" size="sm" fw={600}>
          {name}
        </Anchor>
        <Text size="xs" c="dimmed" lineClamp={1}>
          {outline(nodes) || t.blank}
        </Text>
      </Table.Td>
      <Table.Td>
        <StateBadge state={pipeline.state} />
      </Table.Td>
      <Table.Td>{version ? `v${version}` : "–"}</Table.Td>
      <Table.Td>
        {version ? (
          <Group gap={6} wrap="nowrap">
            <HealthMark health={health} />
            {concerned.length < nodes.length && (
              <Text size="xs" c="dimmed" ff="monospace" lineClamp={1}>
                {concerned.map((node) => `n${node.id}`).join(", ")}
              </Text>
            )}
          </Group>
        ) : (
          "–"
        )}
      </Table.Td>
      <Table.Td ta="right">{format.rate(total(inputs, rateOf))}</Table.Td>
      <Table.Td ta="right">{format.count(lag, exact)}</Table.Td>
      <Table.Td ta="right">{format.number(total(nodes, (node) => node.dead_letters))}</Table.Td>
      {onDelete && (
        <Table.Td>
          <ActionIcon
            variant="subtle"
            color="gray"
            aria-label={t.remove(name)}
            title={t.remove(name)}
            onClick={() => onDelete(name)}
          >
            <Trash2 size={16} aria-hidden />
          </ActionIcon>
        </Table.Td>
      )}
    </Table.Tr>
  );
});
