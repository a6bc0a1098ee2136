/** What a plan does to processes, and to data. */

import { Badge, Paper, Stack, Table, Text, Title } from "@mantine/core";
import type { ReactNode } from "react";
import type { Schemas } from "../api/client";
import { useFormat } from "../text/format";
import { defineWords } from "../text/words";

const useWords = defineWords({
  processes: ["Processes", "Processos"],
  data: ["Data", "Dados"],
  untouched: ["No topic changes, and nothing is read again.", "Nenhum tópico muda, e nada é lido de novo."],
  start: ["Starts", "Inicia"],
  restart: ["Restarts", "Reinicia"],
  stop: ["Stops", "Encerra"],
  stay: ["Unchanged", "Não muda"],
  create: ["New topic", "Novo tópico"],
  recreate: ["Recreated", "Recriado"],
  alter: ["Altered", "Alterado"],
  delete: ["Deleted", "Excluído"],
  retire: ["Retired", "Desativado"],
  replay: ["Reads again", "Relê"],
  catchUp: ["Catches up", "Lê o acumulado"],
  changed: [(what: string) => `Changed: ${what}`, (what: string) => `Mudou: ${what}`],
  copies: [(n: number) => (n === 1 ? "1 copy" : `${n} copies`), (n: number) => (n === 1 ? "1 cópia" : `${n} cópias`)],
  unread: [(n: string) => `Unread messages that go with it: ${n}`, (n: string) => `Mensagens não lidas perdidas: ${n}`],
  messages: [(n: string) => `Messages to read: ${n}`, (n: string) => `Mensagens a ler: ${n}`],
  source: ["Reads its source from the beginning", "Lê a origem desde o início"],
  whole: ["The topics still hold their beginning", "Os tópicos ainda guardam o início"],
  trimmed: [
    "Older messages are gone, so it starts at the oldest kept",
    "As mensagens mais antigas já se foram; a leitura começa na mais antiga que resta",
  ],
  truncate: ["The table is emptied first", "A tabela é esvaziada antes"],
  swap: ["The table is replaced once it has caught up", "A tabela é substituída ao fim da leitura"],
});

const useReasons = defineWords({
  config: ["settings", "configuração"],
  build: ["code", "código"],
  health: ["health limits", "limites de saúde"],
  unverified: ["consent to load", "permissão para carregar"],
  memory: ["memory limit", "limite de memória"],
  on_error: ["error handling", "tratamento de erros"],
  group_suffix: ["group suffix", "sufixo do grupo"],
  from: ["what it reads", "o que lê"],
  topic: ["its topics", "seus tópicos"],
});

const COLOURS = {
  start: "teal",
  create: "teal",
  restart: "yellow",
  alter: "yellow",
  replay: "blue",
  catchUp: "blue",
  stop: "red",
  delete: "red",
  recreate: "red",
  retire: "orange",
  stay: "gray",
};

export function PlanView({ plan }: { plan: Schemas["Plan"] }) {
  const t = useWords();
  const reasons: Record<string, string> = useReasons();
  const { count } = useFormat();
  return (
    <>
      <Section title={t.processes}>
        {plan.nodes.map((node) => (
          <Row
            key={node.id}
            action={node.action}
            name={`n${node.id} ${node.type}`}
            details={[
              node.action === "start" && t.copies(node.copies),
              node.action === "restart" &&
                t.changed((node.reasons ?? []).map((each) => reasons[each] ?? each).join(", ")),
              ...(node.notes ?? []),
            ]}
          />
        ))}
      </Section>
      <Section title={t.data}>
        {plan.topics.map(({ name, action, unread, exact }) => (
          <Row key={name} action={action} name={name} details={[!!unread && t.unread(count(unread, exact))]} />
        ))}
        {plan.replays.map((replay) => (
          <Row
            key={replay.node}
            action={replay.reason === "group_suffix" ? "replay" : "catchUp"}
            name={[`n${replay.node}`, replay.topics.join(", ")].filter(Boolean).join(" ← ")}
            details={[
              replay.messages === null ? t.source : t.messages(count(replay.messages, replay.exact)),
              replay.messages !== null && (replay.holds_beginning ? t.whole : t.trimmed),
              replay.on_reload ? t[replay.on_reload] : false,
            ]}
          />
        ))}
        {plan.topics.length + plan.replays.length === 0 && (
          <Table.Tr>
            <Table.Td c="dimmed">{t.untouched}</Table.Td>
          </Table.Tr>
        )}
      </Section>
    </>
  );
}

function Section({ title, children }: { title: string; children: ReactNode }) {
  return (
    <Stack gap={6}>
      <Title order={3}>{title}</Title>
      <Paper>
        <Table aria-label={title} layout="fixed" verticalSpacing={6} horizontalSpacing="sm">
          <Table.Tbody>{children}</Table.Tbody>
        </Table>
      </Paper>
    </Stack>
  );
}

function Row({ action, name, details }: { action: keyof typeof COLOURS; name: string; details: (string | false)[] }) {
  const t = useWords();
  return (
    <Table.Tr style={{ verticalAlign: "baseline", overflowWrap: "anywhere" }}>
      <Table.Td w={132}>
        <Badge color={COLOURS[action]}>{t[action]}</Badge>
      </Table.Td>
      <Table.Td ff="monospace" fz="xs">
        {name}
      </Table.Td>
      <Table.Td>
        {details.filter(Boolean).map((detail) => (
          <Text key={String(detail)} size="xs" c="dimmed">
            {detail}
          </Text>
        ))}
      </Table.Td>
    </Table.Tr>
  );
}
