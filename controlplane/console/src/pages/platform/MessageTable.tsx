import { Anchor, Drawer, Table, Text } from "@mantine/core";
import { memo, type ReactNode, useState } from "react";
import { ContentLine, MessageView } from "../../parts/MessageView";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";
import type { Message } from "./reading";

const useWords = defineWords({
  messages: ["Messages", "Mensagens"],
  time: ["Time", "Horário"],
  partition: ["Partition", "Partição"],
  offset: ["Offset", "Offset"],
  key: ["Key", "Chave"],
  value: ["Value", "Valor"],
  close: ["Close", "Fechar"],
  place: [
    (message: Message) => `Partition ${message.partition}, offset ${message.offset}`,
    (message: Message) => `Partição ${message.partition}, offset ${message.offset}`,
  ],
});

/** A line for each message, which opens to the whole of it. `children` are shown when there are none. */
export function MessageTable({ messages, children }: { messages: Message[]; children: ReactNode }) {
  const t = useWords();
  const format = useFormat();
  const [chosen, setChosen] = useState<{ message: Message; open: boolean }>();
  if (messages.length === 0) return children;
  return (
    <>
      <Table aria-label={t.messages} layout="fixed" highlightOnHover verticalSpacing={6}>
        <Table.Thead>
          <Table.Tr>
            <Table.Th w={232}>{t.time}</Table.Th>
            <Table.Th w={92} ta="right">
              {t.partition}
            </Table.Th>
            <Table.Th w={116} ta="right">
              {t.offset}
            </Table.Th>
            <Table.Th w="16%">{t.key}</Table.Th>
            <Table.Th>{t.value}</Table.Th>
          </Table.Tr>
        </Table.Thead>
        <Table.Tbody>
          {messages.map((message) => (
            <Row key={`${message.partition}@${message.offset}`} message={message} onChoose={setChosen} />
          ))}
        </Table.Tbody>
      </Table>
      <Drawer
        position="right"
        size="xl"
        opened={chosen?.open ?? false}
        onClose={() => setChosen(chosen && { ...chosen, open: false })}
        title={chosen && t.place(chosen.message)}
        closeButtonProps={{ "aria-label": t.close }}
        styles={{ title: { fontWeight: 600 } }}
      >
        {chosen && (
          <>
            <Text size="sm" c="dimmed" mb="sm">
              {format.time(chosen.message.time)} · {chosen.message.time}
            </Text>
            <MessageView key={t.place(chosen.message)} message={chosen.message} />
          </>
        )}
      </Drawer>
    </>
  );
}

type RowProps = { message: Message; onChoose: (chosen: { message: Message; open: boolean }) => void };

const Row = memo(({ message, onChoose }: RowProps) => {
  const t = useWords();
  const format = useFormat();
  return (
    <Table.Tr onClick={() => onChoose({ message, open: true })} style={{ cursor: "pointer" }}>
      <Table.Td c="dimmed">{format.time(message.time)}</Table.Td>
      <Table.Td ta="right">{message.partition}</Table.Td>
      <Table.Td ta="right">
        <Anchor component="button" inherit aria-label={t.place(message)}>
          {format.number(message.offset)}
        </Anchor>
      </Table.Td>
      <Table.Td>
        <ContentLine text={message.key} base64={message.key_base64} />
      </Table.Td>
      <Table.Td>
        <ContentLine text={message.value} base64={message.value_base64} />
      </Table.Td>
    </Table.Tr>
  );
});
