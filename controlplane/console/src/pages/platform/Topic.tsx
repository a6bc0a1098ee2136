import { Badge, Box, Group, Paper, Stack, Table, Text, Title } from "@mantine/core";
import { Users } from "lucide-react";
import type { ReactNode } from "react";
import { useParams } from "react-router";
import { client, type Schemas } from "../../api/client";
import { useRights } from "../../api/session";
import { Page } from "../../parts/Page";
import { Empty, Loaded } from "../../parts/states";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";
import { Messages } from "./Messages";
import { Count, GraphLink, Lag, Retention, useTopicWords } from "./topicParts";
import { usePaced } from "./usePaced";

const useWords = defineWords({
  writer: ["Written by", "Escrito por"],
  worstLag: ["Greatest lag", "Maior atraso"],
  start: ["First offset", "Primeiro offset"],
  end: ["End offset", "Offset final"],
  position: ["Group's offset", "Offset do grupo"],
  unread: ["No group reads this topic", "Nenhum grupo lê este tópico"],
  unreadHint: [
    "A node that reads it shows here once it is published.",
    "Um nó que o leia aparece aqui depois de publicado.",
  ],
});

type Detail = Schemas["TopicDetail"];

export function Topic() {
  const t = useTopicWords();
  const { name = "", tab } = useParams();
  const query = usePaced(["topic", name], async (signal) => {
    const { data } = await client.GET("/api/v1/topics/{name}", { params: { path: { name } }, signal });
    return data as Detail;
  });
  const { read } = useRights();
  const home = `/platform/topics/${encodeURIComponent(name)}`;
  const tabs = [
    ...(read ? [{ to: home, label: t.messages }] : []),
    { to: read ? `${home}/partitions` : home, label: t.partitions },
    { to: `${home}/groups`, label: t.groups },
  ];
  const badges = query.data?.published === false && <Badge color="gray">{t.draft}</Badge>;
  const Tab = tab === "groups" ? Groups : tab === "partitions" || !read ? Partitions : Messages;
  return (
    <Page title={name} parent={{ to: "/platform/topics", label: t.topics }} badges={badges} tabs={tabs}>
      <Loaded query={query}>
        {(topic) => (
          <Stack>
            <Summary topic={topic} />
            <Tab key={name} topic={topic} />
          </Stack>
        )}
      </Loaded>
    </Page>
  );
}

function Summary({ topic }: { topic: Detail }) {
  const t = { ...useTopicWords(), ...useWords() };
  return (
    <Paper component="dl" m={0} px="md" py="sm">
      <Group gap={56}>
        <Fact label={t.writer}>
          <GraphLink pipeline={topic.pipeline} node={topic.node}>{`${topic.pipeline} · n${topic.node}`}</GraphLink>
        </Fact>
        <Fact label={t.messages}>
          <Count of={topic} />
        </Fact>
        <Fact label={t.partitions}>{topic.partitions}</Fact>
        <Fact label={t.retention}>
          <Retention topic={topic} />
        </Fact>
        <Fact label={t.worstLag}>
          {topic.groups.length ? <Lag of={topic.groups.reduce((a, b) => (b.lag > a.lag ? b : a))} /> : "–"}
        </Fact>
      </Group>
    </Paper>
  );
}

function Fact({ label, children }: { label: string; children: ReactNode }) {
  return (
    <div>
      <Text component="dt" size="xs" c="dimmed">
        {label}
      </Text>
      <Box component="dd" m={0} fw={500}>
        {children}
      </Box>
    </div>
  );
}

function Partitions({ topic }: { topic: Detail }) {
  const t = { ...useTopicWords(), ...useWords() };
  const format = useFormat();
  const rows = topic.by_partition.map((part) => [
    part.partition,
    format.number(part.start),
    format.number(part.end),
    <Count key="messages" of={part} />,
  ]);
  return (
    <Paper>
      <Numbers label={t.partitions} head={[t.partition, t.start, t.end, t.messages]} rows={rows} />
    </Paper>
  );
}

function Groups({ topic }: { topic: Detail }) {
  const t = { ...useTopicWords(), ...useWords() };
  const format = useFormat();
  if (topic.groups.length === 0) {
    return (
      <Paper>
        <Empty title={t.unread} hint={t.unreadHint} icon={Users} />
      </Paper>
    );
  }
  return topic.groups.map((group) => (
    <Paper key={group.name}>
      <Group px="md" pt="sm" pb={4} fz="sm">
        <Title order={2} ff="monospace" fz="md">
          {group.name}
        </Title>
        <Text inherit c="var(--mantine-color-anchor)">
          <GraphLink pipeline={topic.pipeline} node={group.node}>{`${t.node} n${group.node}`}</GraphLink>
        </Text>
        <Text inherit ml="auto">
          {t.lag}: <Lag of={group} />
        </Text>
      </Group>
      <Numbers
        label={group.name}
        head={[t.partition, t.position, t.end, t.lag]}
        rows={topic.by_partition.flatMap((part) =>
          part.groups
            .filter((read) => read.group === group.name)
            .map((read) => [
              part.partition,
              format.number(read.offset),
              format.number(part.end),
              <Lag key="lag" of={read} />,
            ]),
        )}
      />
    </Paper>
  ));
}

/** A row for each partition, whose number comes first. */
function Numbers({ label, head, rows }: { label: string; head: string[]; rows: ReactNode[][] }) {
  const side = (column: number) => (column ? "right" : "left");
  return (
    <Table aria-label={label} layout="fixed" highlightOnHover>
      <Table.Thead>
        <Table.Tr>
          {head.map((name, column) => (
            <Table.Th key={name} ta={side(column)}>
              {name}
            </Table.Th>
          ))}
        </Table.Tr>
      </Table.Thead>
      <Table.Tbody>
        {rows.map((row) => (
          <Table.Tr key={String(row[0])}>
            {head.map((name, column) => (
              <Table.Td key={name} ta={side(column)}>
                {row[column]}
              </Table.Td>
            ))}
          </Table.Tr>
        ))}
      </Table.Tbody>
    </Table>
  );
}
