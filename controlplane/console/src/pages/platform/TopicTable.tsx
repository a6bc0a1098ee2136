/** Topics in sortable columns. Only the rows in view are drawn. */

import { Anchor, Badge, Box, Group, Table, Text, UnstyledButton } from "@mantine/core";
import { useVirtualizer } from "@tanstack/react-virtual";
import { ArrowDown, ArrowUp, ChevronsUpDown } from "lucide-react";
import { memo, useEffect, useRef } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { Count, GraphLink, Lag, Retention, useTopicWords } from "./topicParts";

type Topic = Schemas["TopicStatus"];
type Column = {
  id: string;
  label: "topic" | "pipeline" | "node" | "partitions" | "messages" | "retention" | "lag";
  width?: number | string;
  numeric?: boolean;
  of: (topic: Topic) => string | number;
};

const BY_NAME: Column = { id: "name", label: "topic", of: (topic) => topic.name };
const COLUMNS: Column[] = [
  BY_NAME,
  { id: "pipeline", label: "pipeline", width: "14%", of: (topic) => topic.pipeline },
  { id: "node", label: "node", width: 60, of: (topic) => `n${topic.node}` },
  { id: "partitions", label: "partitions", width: 104, numeric: true, of: (topic) => topic.partitions },
  { id: "messages", label: "messages", width: 124, numeric: true, of: (topic) => topic.messages },
  {
    id: "retention",
    label: "retention",
    width: 116,
    numeric: true,
    of: (topic) => (topic.compact ? Number.MAX_VALUE : (topic.retention_seconds ?? -1)),
  },
  {
    id: "lag",
    label: "lag",
    width: "25%",
    numeric: true,
    of: (topic) => Math.max(-1, ...topic.groups.map((group) => group.lag)),
  },
];
const ROW_HEIGHT = 42;
const collator = new Intl.Collator("en", { numeric: true });

function compare(a: string | number, b: string | number) {
  return typeof a === "number" && typeof b === "number" ? a - b : collator.compare(String(a), String(b));
}

/** `sort` is a column's id, after a minus for the greatest first. */
type Props = { topics: Topic[]; search: string; sort: string; onSort: (sort: string) => void };

export function TopicTable({ topics, search, sort, onSort }: Props) {
  const t = useTopicWords();
  const descending = sort.startsWith("-");
  const by = COLUMNS.find((column) => column.id === sort.replace(/^-/, "")) ?? BY_NAME;
  const sorted = topics.toSorted((a, b) => compare(by.of(a), by.of(b)) * (descending ? -1 : 1));
  const viewport = useRef<HTMLDivElement>(null);
  const virtual = useVirtualizer({
    count: sorted.length,
    getScrollElement: () => viewport.current,
    getItemKey: (index) => sorted[index]?.name ?? index,
    estimateSize: () => ROW_HEIGHT,
    overscan: 10,
  });
  // biome-ignore lint/correctness/useExhaustiveDependencies: another search or order starts at the top
  useEffect(() => {
    viewport.current?.scrollTo(0, 0);
  }, [search, sort]);
  const rows = virtual.getVirtualItems();

  return (
    <Box ref={viewport} mah="calc(100dvh - 192px)" style={{ overflow: "auto" }}>
      <Table
        stickyHeader
        highlightOnHover
        layout="fixed"
        miw={900}
        horizontalSpacing="sm"
        aria-label={t.topics}
        aria-rowcount={sorted.length + 1}
      >
        <Table.Thead>
          <Table.Tr aria-rowindex={1}>
            {COLUMNS.map((column) => {
              const active = column === by;
              const Arrow = active ? (descending ? ArrowDown : ArrowUp) : ChevronsUpDown;
              const next = (active ? !descending : column.numeric) ? `-${column.id}` : column.id;
              return (
                <Table.Th
                  key={column.id}
                  w={column.width}
                  aria-sort={active ? (descending ? "descending" : "ascending") : undefined}
                >
                  <Group justify={column.numeric ? "flex-end" : undefined} wrap="nowrap">
                    {column.id === "lag" && (
                      <Box flex={1} pl="md">
                        {t.group}
                      </Box>
                    )}
                    <UnstyledButton fz="sm" fw="inherit" onClick={() => onSort(next)}>
                      <Group gap={4} wrap="nowrap" style={{ flexDirection: column.numeric ? "row-reverse" : "row" }}>
                        {t[column.label]}
                        <Arrow size={13} opacity={active ? 1 : 0.4} aria-hidden />
                      </Group>
                    </UnstyledButton>
                  </Group>
                </Table.Th>
              );
            })}
          </Table.Tr>
        </Table.Thead>
        <Table.Tbody>
          <Gap height={rows[0]?.start ?? 0} />
          {rows.map(({ index, key }) => (
            <Row key={key} topic={sorted[index] as Topic} index={index} measure={virtual.measureElement} />
          ))}
          <Gap height={virtual.getTotalSize() - (rows.at(-1)?.end ?? 0)} />
        </Table.Tbody>
      </Table>
    </Box>
  );
}

function Gap({ height }: { height: number }) {
  return height > 0 && <Box component="tr" h={height} aria-hidden />;
}

type RowProps = { topic: Topic; index: number; measure: (row: Element | null) => void };

const Row = memo(({ topic, index, measure }: RowProps) => {
  const t = useTopicWords();
  const to = `/platform/topics/${encodeURIComponent(topic.name)}`;
  return (
    <Table.Tr ref={measure} data-index={index} aria-rowindex={index + 2} style={{ verticalAlign: "top" }}>
      <Table.Td>
        <Group gap="xs" wrap="nowrap">
          <Anchor component={Link} to={to} inherit ff="monospace" fw={500} style={{ overflowWrap: "anywhere" }}>
            {topic.name}
          </Anchor>
          {!topic.published && (
            <Badge color="gray" flex="none">
              {t.draft}
            </Badge>
          )}
        </Group>
      </Table.Td>
      <Table.Td>
        <Group>
          <GraphLink pipeline={topic.pipeline}>{topic.pipeline}</GraphLink>
        </Group>
      </Table.Td>
      <Table.Td>
        <GraphLink pipeline={topic.pipeline} node={topic.node}>{`n${topic.node}`}</GraphLink>
      </Table.Td>
      <Table.Td ta="right">{topic.partitions}</Table.Td>
      <Table.Td ta="right">
        <Count of={topic} />
      </Table.Td>
      <Table.Td ta="right">
        <Retention topic={topic} />
      </Table.Td>
      <Table.Td pl={28}>
        {topic.groups.map((group) => (
          <Group key={group.name} justify="space-between" wrap="nowrap" gap="xs">
            <GraphLink pipeline={topic.pipeline} node={group.node}>
              {group.name}
            </GraphLink>
            <Lag of={group} />
          </Group>
        ))}
        {topic.groups.length === 0 && (
          <Text inherit c="dimmed">
            –
          </Text>
        )}
      </Table.Td>
    </Table.Tr>
  );
});
