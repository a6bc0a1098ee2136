/** A table for each of a Transform's topics, and for the messages that it rejected or dropped. */

import { Badge, Box, Chip, CloseButton, Group, Stack, Table, Text } from "@mantine/core";
import { Maximize2 } from "lucide-react";
import { memo, useState } from "react";
import type { Schemas } from "../../../api/client";
import { Tool } from "../../../forms/parts";
import { ContentLine } from "../../../parts/MessageView";
import { useFormat } from "../../../text/format";
import { fieldsOf } from "../../../text/json";
import { defineWords } from "../../../text/words";
import { Comparison } from "../../trial/Comparison";
import { outcomeOf } from "../../trial/outcomes";

const useWords = defineWords({
  show: ["Results to show", "Resultados a mostrar"],
  rejected: ["Rejected", "Rejeitadas"],
  dropped: ["Dropped", "Descartadas"],
  reason: ["Reason", "Motivo"],
  input: ["Message", "Mensagem"],
  message: [(number: number) => `Message ${number}`, (number: number) => `Mensagem ${number}`],
  open: [(number: number) => `Open message ${number}`, (number: number) => `Abrir a mensagem ${number}`],
  close: ["Back to the table", "Voltar à tabela"],
  delete: ["delete", "exclusão"],
  none: ["No rows", "Nenhuma linha"],
  cut: [
    "Only a part is shown. Open a message to see all of it.",
    "Só uma parte aparece. Abra uma mensagem para ver tudo.",
  ],
});

const MOST = { rows: 100, columns: 40 };

/** A row of a result has `fields`, unless it is a delete. */
type Row = { at: number; fields?: Map<string, string>; reason?: string };

export const PreviewRows = memo(function PreviewRows(props: Schemas["Preview"] & { outdated: boolean }) {
  const t = useWords();
  const format = useFormat();
  const { topics, items, outdated } = props;
  const [chosen, choose] = useState<string>();
  const [opened, open] = useState<number>();

  const results = items.flatMap(({ draft }, at) => draft.results.map((each) => ({ ...each, at })));
  const ofOutcome = (outcome: string) =>
    items.flatMap((item, at) => (outcomeOf(item) === outcome ? [{ at, reason: item.draft.rejections[0]?.error }] : []));
  const tabs = [
    ...topics.map((name) => ({ name, label: name, rows: results.filter(({ topic }) => topic === name) })),
    { name: "rejected", label: t.rejected, rows: ofOutcome("rejected") },
    { name: "dropped", label: t.dropped, rows: ofOutcome("dropped") },
  ];
  const tab = tabs.find(({ name }) => name === chosen) ?? tabs.find(({ rows }) => rows.length) ?? tabs[0];
  if (!tab) return null;
  const isTopic = topics.includes(tab.name);
  const rows = tab.rows
    .slice(0, MOST.rows)
    .map((row): Row => ("value" in row && row.value != null ? { at: row.at, fields: fieldsOf(row.value) } : row));
  const names = [...new Set(rows.flatMap(({ fields }) => [...(fields?.keys() ?? [])]))];
  const columns = names.slice(0, MOST.columns);
  const headings = isTopic ? columns : tab.name === "rejected" ? [t.reason, t.input] : [t.input];
  const item = opened === undefined ? undefined : items[opened];
  const looks = { opacity: outdated ? 0.4 : 1, style: { fontVariantLigatures: "none" } };

  if (item && opened !== undefined) {
    return (
      <Box pos="relative" {...looks}>
        <Comparison item={item} title={t.message(opened + 1)} version={null} alone />
        <CloseButton
          pos="absolute"
          top={12}
          right={12}
          aria-label={t.close}
          onClick={() => open(undefined)}
          autoFocus
        />
      </Box>
    );
  }
  return (
    <Stack gap={6} h="100%" {...looks}>
      <Chip.Group value={tab.name} onChange={(next) => choose(String(next))}>
        <Group gap={6} role="radiogroup" aria-label={t.show}>
          {tabs.map(({ name, label, rows: { length } }) => {
            const alarming = name === "rejected" && length > 0;
            return (
              <Chip key={name} value={name} size="xs" variant="outline" color={alarming ? "red" : undefined}>
                <Text span inherit c={alarming ? "var(--mantine-color-red-text)" : undefined}>
                  {label} · {format.number(length)}
                </Text>
              </Chip>
            );
          })}
        </Group>
      </Chip.Group>
      <Box flex={1} mih={0} tabIndex={0} style={{ overflow: "auto" }}>
        {rows.length === 0 ? (
          <Text size="sm" c="dimmed" p="xs">
            {t.none}
          </Text>
        ) : (
          <Table aria-label={tab.label} stickyHeader fz="xs" verticalSpacing={2} horizontalSpacing={6}>
            <Table.Thead>
              <Table.Tr>
                <Table.Td w={34} />
                {headings.map((name) => (
                  <Table.Th key={name} ff={isTopic ? "monospace" : undefined} style={{ whiteSpace: "nowrap" }}>
                    {name}
                  </Table.Th>
                ))}
              </Table.Tr>
            </Table.Thead>
            <Table.Tbody>
              {[...rows.entries()].map(([place, { at, fields, reason }]) => (
                <Table.Tr key={place}>
                  <Table.Td>
                    <Tool label={t.open(at + 1)} icon={Maximize2} onClick={() => open(at)} />
                  </Table.Td>
                  {reason && <Table.Td style={{ overflowWrap: "anywhere" }}>{reason}</Table.Td>}
                  {!isTopic && (
                    <Table.Td w={reason ? "40%" : undefined} maw={0}>
                      <ContentLine text={items[at]?.input.value} base64={items[at]?.input.value_base64} />
                    </Table.Td>
                  )}
                  {isTopic && !fields && (
                    <Table.Td colSpan={columns.length}>
                      <Badge color="gray">{t.delete}</Badge>
                    </Table.Td>
                  )}
                  {fields &&
                    columns.map((name) => (
                      <Table.Td key={name} maw={260}>
                        {fields.has(name) && <ContentLine text={fields.get(name)} />}
                      </Table.Td>
                    ))}
                </Table.Tr>
              ))}
            </Table.Tbody>
          </Table>
        )}
        {(tab.rows.length > rows.length || names.length > columns.length) && (
          <Text size="xs" c="dimmed" p="xs">
            {t.cut}
          </Text>
        )}
      </Box>
    </Stack>
  );
});
