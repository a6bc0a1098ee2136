/** An Output's last verification, which compared its tables with their source. */

import { Alert, Badge, Button, Code, Group, Paper, Stack, Table, Text } from "@mantine/core";
import { CircleAlert, ListChecks, Wrench } from "lucide-react";
import { api, type Schemas } from "../../api/client";
import { useRights } from "../../api/session";
import { kindOf } from "../../graph/nodeTypes";
import { Empty, Loaded, notifyError } from "../../parts/states";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";
import type { Node, OfNode } from "./health";

const useWords = defineWords({
  verify: ["Verify now", "Verificar agora"],
  repair: ["Repair", "Reparar"],
  running: ["Verifying", "Verificando"],
  never: ["Not verified yet", "Ainda não foi verificado"],
  hint: [
    "A verification compares this node's tables with their source, while both are live.",
    "A verificação compara as tabelas deste nó com a origem, sem parar nenhum dos dois.",
  ],
  equal: ["Equals the source", "Igual à origem"],
  differences: [
    (count: number, text: string) => (count === 1 ? "1 difference" : `${text} differences`),
    (count: number, text: string) => (count === 1 ? "1 diferença" : `${text} diferenças`),
  ],
  incomplete: ["Did not finish", "Não terminou"],
  verified: [(time: string) => `Verified ${time}`, (time: string) => `Verificado ${time}`],
  table: ["Source table", "Tabela de origem"],
  destination: ["Destination", "Destino"],
  rows: ["Rows", "Linhas"],
  missing: ["Missing", "Faltando"],
  extra: ["Extra", "Sobrando"],
  different: ["Different", "Diferente"],
  resent: ["Sent again", "Reenviadas"],
  kind: ["Row", "Linha"],
  key: ["Key", "Chave"],
  columns: ["Columns that differ", "Colunas diferentes"],
  letter: [(id: number) => `Dead letter of n${id}`, (id: number) => `Rejeitada por n${id}`],
  more: ["To list more rows:", "Para listar mais linhas:"],
});

const PATH = "/api/v1/pipelines/{name}/verifications";
const KINDS = ["missing", "extra", "different"] as const;
const SHOWN_EXAMPLES = 100;

type Counts = Record<(typeof KINDS)[number], number>;
const differences = (counts: Counts) => counts.missing + counts.extra + counts.different;

/** Says whether to offer a verification. The server has the last word, and gives its reason. */
export function mayBeMirror(node: Node, nodes: Node[]) {
  const readsCdc = nodes.some(({ id, type }) => type.endsWith("_cdc") && node.sources?.some((s) => s.node === id));
  return Boolean(node.verification) || (kindOf(node.type) === "output" && readsCdc);
}

export function VerificationMark({ last }: { last: Schemas["LastVerification"] }) {
  const t = useWords();
  const format = useFormat();
  const count = differences(last);
  return (
    <Badge size="sm" color={last.ok ? "teal" : count ? "red" : "yellow"}>
      {last.ok ? t.equal : count ? t.differences(count, format.number(count)) : t.incomplete}
    </Badge>
  );
}

export function Verification({ name, node }: OfNode) {
  const t = useWords();
  const format = useFormat();
  const { edit } = useRights();
  const last = node.verification;
  const newest = api.useQuery(
    "get",
    PATH,
    { params: { path: { name }, query: { limit: 1 } } },
    { refetchInterval: 2000 },
  );
  const start = api.useMutation("post", PATH, { onError: notifyError, onSuccess: () => newest.refetch() });
  const running = newest.data?.items.find((each) => !each.finished_at);
  const button = (repair: boolean) => (
    <Button
      variant="default"
      size="xs"
      leftSection={repair ? <Wrench size={14} aria-hidden /> : <ListChecks size={14} aria-hidden />}
      disabled={Boolean(running) || start.isPending}
      onClick={() =>
        start.mutate({
          params: { path: { name }, query: { wait: false } },
          body: { node: node.id, repair, examples: SHOWN_EXAMPLES },
        })
      }
    >
      {repair ? t.repair : t.verify}
    </Button>
  );
  return (
    <Stack gap="xs">
      <Group justify="space-between" wrap="nowrap">
        <Text size="sm" c="dimmed" role="status" truncate>
          {running ? `${t.running}: ${running.progress}` : last && t.verified(format.ago(last.time))}
        </Text>
        {edit && (
          <Group gap="xs" flex="none">
            {last && differences(last) > 0 && button(true)}
            {button(false)}
          </Group>
        )}
      </Group>
      {last ? (
        <Result name={name} node={node.id} id={last.id} />
      ) : (
        <Empty title={t.never} hint={t.hint} icon={ListChecks} />
      )}
    </Stack>
  );
}

function Result({ name, node, id }: { name: string; node: number; id: number }) {
  const result = api.useQuery("get", `${PATH}/{id}`, { params: { path: { name, id } } });
  return (
    <Loaded query={result}>
      {({ tables: all = [], outputs = [] }) => {
        const tables = all.filter((each) => each.node === node).sort((a, b) => differences(b) - differences(a));
        const troubles = [
          outputs.find((each) => each.node === node)?.reason,
          ...tables.map(({ table, error, note }) => (error || note) && `${table}: ${error || note}`),
        ].filter(Boolean);
        return (
          <>
            {troubles.length > 0 && (
              <Alert color="yellow" py={6} icon={<CircleAlert aria-hidden />} style={{ whiteSpace: "pre-wrap" }}>
                {troubles.join("\n")}
              </Alert>
            )}
            <Totals tables={tables.filter((each) => !each.error)} />
            <Examples name={name} tables={tables} />
          </>
        );
      }}
    </Loaded>
  );
}

function Totals({ tables }: { tables: Schemas["TableResult"][] }) {
  const t = useWords();
  const format = useFormat();
  const counts = ["rows", ...KINDS, ...(tables.some((each) => each.resent) ? (["resent"] as const) : [])] as const;
  if (!tables.length) return null;
  return (
    <Paper>
      <Table>
        <Table.Thead>
          <Table.Tr>
            <Table.Th>{t.table}</Table.Th>
            <Table.Th>{t.destination}</Table.Th>
            {counts.map((count) => (
              <Table.Th key={count} w={120} ta="right">
                {t[count]}
              </Table.Th>
            ))}
          </Table.Tr>
        </Table.Thead>
        <Table.Tbody>
          {tables.map((each) => (
            <Table.Tr key={`${each.input} ${each.table}`}>
              <Table.Td>{each.table}</Table.Td>
              <Table.Td>{each.destination}</Table.Td>
              {counts.map((count) => (
                <Table.Td key={count} ta="right" c={each[count] ? undefined : "dimmed"}>
                  {format.number(each[count])}
                </Table.Td>
              ))}
            </Table.Tr>
          ))}
        </Table.Tbody>
      </Table>
    </Paper>
  );
}

function Examples({ name, tables }: { name: string; tables: Schemas["TableResult"][] }) {
  const t = useWords();
  const rows = tables
    .flatMap(({ input, table, examples }) => examples.map((example, rank) => ({ input, table, rank, ...example })))
    .sort((a, b) => a.rank - b.rank)
    .slice(0, SHOWN_EXAMPLES)
    .sort((a, b) => a.table.localeCompare(b.table) || KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind));
  if (!rows.length) return null;
  return (
    <Paper>
      <Table>
        <Table.Thead>
          <Table.Tr>
            <Table.Th>{t.table}</Table.Th>
            <Table.Th>{t.key}</Table.Th>
            <Table.Th>{t.kind}</Table.Th>
            <Table.Th>{t.columns}</Table.Th>
          </Table.Tr>
        </Table.Thead>
        <Table.Tbody>
          {rows.map(({ input, table, key, kind, columns, dead_letter }) => (
            <Table.Tr key={`${input} ${table} ${key}`}>
              <Table.Td>{table}</Table.Td>
              <Table.Td ff="monospace" style={{ overflowWrap: "anywhere" }}>
                {key}
              </Table.Td>
              <Table.Td>
                {t[kind]} {dead_letter != null && <Badge color="red">{t.letter(dead_letter)}</Badge>}
              </Table.Td>
              <Table.Td style={{ overflowWrap: "anywhere" }}>{columns.join(", ") || "–"}</Table.Td>
            </Table.Tr>
          ))}
        </Table.Tbody>
      </Table>
      {rows.length < tables.reduce((sum, each) => sum + differences(each), 0) && (
        <Text size="xs" c="dimmed" p="xs">
          {t.more} <Code>duto verify {name} --examples 100000</Code>
        </Text>
      )}
    </Paper>
  );
}
