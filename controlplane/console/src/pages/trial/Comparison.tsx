import { Alert, Box, Button, Group, Paper, SimpleGrid, Stack, Table, Text, Title } from "@mantine/core";
import { type ReactNode, useState } from "react";
import type { Schemas } from "../../api/client";
import { MessageView } from "../../parts/MessageView";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";
import { OutcomeBadge, outcomeOf } from "./outcomes";

const useWords = defineWords({
  input: ["Input", "Entrada"],
  published: [(version: number) => `Published (v${version})`, (version: number) => `Publicada (v${version})`],
  draft: ["Draft", "Rascunho"],
  differences: ["Differences", "Diferenças"],
  field: ["Field", "Campo"],
  result: ["result", "resultado"],
  absent: ["absent", "ausente"],
  none: ["No result", "Nenhum resultado"],
  unread: ["read by no Output", "nenhuma saída o lê"],
  rejected: [(node: number) => `Rejected by n${node}`, (node: number) => `Rejeitada por n${node}`],
  halts: [", which would halt", ", que pararia"],
  more: [(count: string) => `Show more (${count} left)`, (count: string) => `Mostrar mais (faltam ${count})`],
});

const WRAPPED = { overflowWrap: "anywhere", whiteSpace: "pre-wrap" } as const;
const FIRST_RESULTS = 5;

type Props = {
  item: Schemas["TrialItem"];
  title: string;
  version: number | null;
  /** One Transform was run alone, so the readers of its results are not known. */
  alone?: boolean;
};

/** One message, and what each version made of it. */
export function Comparison({ item, title, version, alone }: Props) {
  const t = useWords();
  const { input, published, draft, differences, verdict } = item;
  return (
    <Paper component="section" aria-label={title} p="md" flex={1} miw={0}>
      <Stack>
        <Group gap="xs">
          <Title order={3}>{title}</Title>
          <OutcomeBadge outcome={outcomeOf(item)} />
        </Group>
        {verdict === "changed" && version && (
          <Table aria-label={t.differences} layout="fixed" withTableBorder fz="xs" verticalSpacing={6}>
            <Table.Thead>
              <Table.Tr>
                <Table.Th>{t.field}</Table.Th>
                <Table.Th>{t.published(version)}</Table.Th>
                <Table.Th>{t.draft}</Table.Th>
              </Table.Tr>
            </Table.Thead>
            <Table.Tbody ff="monospace" style={WRAPPED}>
              {differences.map(({ result, path, before, after }) => (
                <Table.Tr key={`${result} ${path} ${before} ${after}`}>
                  <Table.Td>{result ? `${t.result} ${result}${path === "result" ? "" : `: ${path}`}` : path}</Table.Td>
                  <Side text={before} colour="red" />
                  <Side text={after} colour="teal" />
                </Table.Tr>
              ))}
            </Table.Tbody>
          </Table>
        )}
        <SimpleGrid cols={published ? 3 : 2}>
          <Column title={t.input}>
            <Place>{input.topic}</Place>
            <MessageView message={input} />
          </Column>
          {published && version && <Handling title={t.published(version)} {...published} />}
          <Handling title={t.draft} {...draft} alone={alone} />
        </SimpleGrid>
      </Stack>
    </Paper>
  );
}

function Side({ text, colour }: { text: string | null; colour: string }) {
  const t = useWords();
  return text === null ? (
    <Table.Td c="dimmed" fs="italic" ff="text">
      {t.absent}
    </Table.Td>
  ) : (
    <Table.Td bg={`color-mix(in srgb, var(--mantine-color-${colour}-6) 12%, transparent)`}>{text}</Table.Td>
  );
}

function Column({ title, children }: { title: string; children: ReactNode }) {
  return (
    <Stack role="group" aria-label={title} gap="xs" miw={0}>
      <Text size="sm" fw={600} pb={4} style={{ borderBottom: "1px solid var(--mantine-color-default-border)" }}>
        {title}
      </Text>
      {children}
    </Stack>
  );
}

function Place({ children }: { children: ReactNode }) {
  return (
    <Text size="xs" ff="monospace" c="dimmed">
      {children}
    </Text>
  );
}

function Handling({ title, results, rejections, alone }: Schemas["Handling"] & Pick<Props, "title" | "alone">) {
  const t = useWords();
  const format = useFormat();
  const [count, setCount] = useState(FIRST_RESULTS);
  const left = Math.max(results.length, rejections.length) - count;
  return (
    <Column title={title}>
      {[...rejections.slice(0, count).entries()].map(([at, { node, error, halts }]) => (
        <Alert key={at} role="note" color="red" p="xs" title={t.rejected(node) + (halts ? t.halts : "")}>
          <Text size="xs" style={WRAPPED}>
            {error}
          </Text>
        </Alert>
      ))}
      {[...results.slice(0, count).entries()].map(([at, result]) => (
        <Stack key={at} gap="xs" mb="xs">
          <Place>
            {result.topic}
            {!alone && ` → ${result.outputs.map((id) => `n${id}`).join(", ") || t.unread}`}
          </Place>
          <MessageView message={result} />
        </Stack>
      ))}
      {left > 0 && (
        <Button variant="default" size="xs" onClick={() => setCount(count * 4)}>
          {t.more(format.number(left))}
        </Button>
      )}
      {results.length + rejections.length === 0 && (
        <Box fz="sm" c="dimmed">
          {t.none}
        </Box>
      )}
    </Column>
  );
}
