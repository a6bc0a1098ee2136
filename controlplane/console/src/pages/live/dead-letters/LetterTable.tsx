import { Button, Checkbox, Group, Paper, Table, VisuallyHidden } from "@mantine/core";
import { SearchX } from "lucide-react";
import { useState } from "react";
import { api } from "../../../api/client";
import { ContentLine } from "../../../parts/MessageView";
import { Empty, Loaded } from "../../../parts/states";
import { defineWords } from "../../../text/words";
import { LETTERS } from "./actions";
import { type Letter, LetterState, type State } from "./states";

const useWords = defineWords({
  key: ["Key", "Chave"],
  value: ["Value", "Valor"],
  error: ["Error", "Erro"],
  state: ["State", "Estado"],
  open: ["Open", "Abrir"],
  tickAll: ["Select all on this page", "Selecionar todas desta página"],
  tick: ["Select", "Selecionar"],
  unmatched: ["No dead letter here", "Nenhuma mensagem aqui"],
  earlier: ["Previous", "Anteriores"],
  later: ["Next", "Próximas"],
});

type Props = {
  path: { name: string; id: number };
  filter: { cause?: string; state?: State };
  ticked: string[];
  onTick?: (ids: string[]) => void;
  onOpen: (letter: Letter) => void;
};

export function LetterTable({ path, filter, ticked, onTick, onOpen }: Props) {
  const t = useWords();
  const [cursors, setCursors] = useState<string[]>([]);
  const query = { ...filter, cursor: cursors.at(-1), limit: 25 };
  const letters = api.useQuery("get", LETTERS, { params: { path, query } }, { refetchInterval: 4000 });

  function turn(to: string[]) {
    setCursors(to);
    onTick?.([]);
  }

  return (
    <Loaded query={letters}>
      {({ items, next }) => (
        <Paper flex={1} style={{ overflowY: "auto" }}>
          <Table layout="fixed" stickyHeader highlightOnHover verticalSpacing={6} horizontalSpacing="xs">
            <Table.Thead>
              <Table.Tr>
                {onTick && (
                  <Table.Th w={36}>
                    <Checkbox
                      size="xs"
                      aria-label={t.tickAll}
                      checked={ticked.length > 0 && ticked.length >= items.length}
                      indeterminate={ticked.length > 0 && ticked.length < items.length}
                      onChange={() => onTick(ticked.length ? [] : items.map(({ id }) => id))}
                    />
                  </Table.Th>
                )}
                <Table.Th w="13%">{t.key}</Table.Th>
                <Table.Th>{t.value}</Table.Th>
                <Table.Th>{t.error}</Table.Th>
                <Table.Th w={112}>{t.state}</Table.Th>
                <Table.Th w={68}>
                  <VisuallyHidden>{t.open}</VisuallyHidden>
                </Table.Th>
              </Table.Tr>
            </Table.Thead>
            <Table.Tbody>
              {items.map((letter) => {
                const called = letter.key?.slice(0, 40) || letter.id;
                const others = ticked.filter((id) => id !== letter.id);
                const isTicked = others.length < ticked.length;
                return (
                  <Table.Tr key={letter.id}>
                    {onTick && (
                      <Table.Td>
                        <Checkbox
                          size="xs"
                          aria-label={`${t.tick} ${called}`}
                          checked={isTicked}
                          onChange={() => onTick(isTicked ? others : [...others, letter.id])}
                        />
                      </Table.Td>
                    )}
                    <Table.Td>
                      <ContentLine text={letter.key} base64={letter.key_base64} />
                    </Table.Td>
                    <Table.Td>
                      <ContentLine text={letter.value} base64={letter.value_base64} />
                    </Table.Td>
                    <Table.Td>
                      <ContentLine text={letter.error} />
                    </Table.Td>
                    <Table.Td>
                      <LetterState state={letter.state} />
                    </Table.Td>
                    <Table.Td ta="right">
                      <Button
                        variant="subtle"
                        size="compact-xs"
                        aria-label={`${t.open} ${called}`}
                        onClick={() => onOpen(letter)}
                      >
                        {t.open}
                      </Button>
                    </Table.Td>
                  </Table.Tr>
                );
              })}
            </Table.Tbody>
          </Table>
          {!items.length && <Empty title={t.unmatched} icon={SearchX} />}
          {(next || cursors.length > 0) && (
            <Group justify="center" gap="xs" p="xs">
              <Button variant="default" size="xs" disabled={!cursors.length} onClick={() => turn(cursors.slice(0, -1))}>
                {t.earlier}
              </Button>
              <Button variant="default" size="xs" disabled={!next} onClick={() => next && turn([...cursors, next])}>
                {t.later}
              </Button>
            </Group>
          )}
        </Paper>
      )}
    </Loaded>
  );
}
