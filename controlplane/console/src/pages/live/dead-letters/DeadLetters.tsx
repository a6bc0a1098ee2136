import { Alert, Button, Flex, Group, NativeSelect, Stack, Text } from "@mantine/core";
import { MailCheck } from "lucide-react";
import { useState } from "react";
import { api, type Schemas } from "../../../api/client";
import { Empty, Loaded } from "../../../parts/states";
import { useFormat } from "../../../text/format";
import { defineWords } from "../../../text/words";
import type { OfNode } from "../health";
import { LETTERS, useLetterActions } from "./actions";
import { Causes } from "./Causes";
import { LetterDialog } from "./LetterDialog";
import { LetterTable } from "./LetterTable";
import { COLOURS, type Letter, type State, useStateMeanings, useStateNames } from "./states";

const useWords = defineWords({
  none: ["No dead letters", "Nenhuma mensagem rejeitada"],
  hint: [
    "A message that this node rejects is kept here with its reason, to be corrected and redriven.",
    "Toda mensagem que este nó rejeita fica aqui, com o motivo, para ser corrigida e reprocessada.",
  ],
  state: ["State", "Estado"],
  any: ["Any state", "Qualquer estado"],
  redriveAll: ["Redrive all", "Reprocessar todas"],
  discardAll: ["Discard all", "Descartar todas"],
  redriveSome: [(count: number) => `Redrive selected (${count})`, (count: number) => `Reprocessar seleção (${count})`],
  discardSome: [(count: number) => `Discard selected (${count})`, (count: number) => `Descartar seleção (${count})`],
  redriven: ["Redriven", "Reprocessadas"],
  close: ["Dismiss", "Dispensar"],
});

export function DeadLetters({ name, node }: OfNode) {
  const t = useWords();
  const names = useStateNames();
  const [wantedCause, setCause] = useState<string>();
  const [state, setState] = useState<State>();
  const [ticked, setTicked] = useState<string[]>([]);
  const [opened, setOpened] = useState<Letter>();
  const actions = useLetterActions({ name, node }, () => {
    setTicked([]);
    setOpened(undefined);
  });
  const path = { name, id: node.id };
  const causes = api.useQuery("get", `${LETTERS}/causes`, { params: { path } }, { refetchInterval: 4000 });
  const cause = causes.data?.items.find(({ id }) => id === wantedCause)?.id;
  const selection = ticked.length ? { ids: ticked } : { cause, state };
  const { redriving, discarding } = actions;

  function filter(cause?: string, state?: State) {
    setCause(cause);
    setState(state);
    setTicked([]);
  }

  return (
    <Flex direction="column" gap="xs" h="100%" mih={redriving.data ? 300 : 220}>
      {redriving.data && <Outcome outcome={redriving.data} onClose={redriving.reset} />}
      <Loaded query={causes}>
        {(found) =>
          found.items.length ? (
            <Flex gap="sm" flex={1} mih={0}>
              <Causes causes={found} total={node.dead_letters} chosen={cause} onChoose={(id) => filter(id, state)} />
              <Stack gap="xs" flex={1} miw={0}>
                <Group gap="xs">
                  <NativeSelect
                    size="xs"
                    mr="auto"
                    aria-label={t.state}
                    data={[
                      { value: "", label: t.any },
                      ...Object.entries(names).map(([value, label]) => ({ value, label })),
                    ]}
                    value={state ?? ""}
                    onChange={(event) => filter(cause, (event.currentTarget.value as State) || undefined)}
                  />
                  {actions.mayDiscard && (
                    <Button
                      size="xs"
                      variant="default"
                      loading={discarding.isPending}
                      onClick={() => actions.discard(selection)}
                    >
                      {ticked.length ? t.discardSome(ticked.length) : t.discardAll}
                    </Button>
                  )}
                  {actions.mayRedrive && state !== "superseded" && (
                    <Button
                      size="xs"
                      loading={redriving.isPending}
                      onClick={() => (state === "uncertain" ? actions.force : actions.redrive)(selection)}
                    >
                      {ticked.length ? t.redriveSome(ticked.length) : t.redriveAll}
                    </Button>
                  )}
                </Group>
                <LetterTable
                  key={`${cause} ${state}`}
                  path={path}
                  filter={{ cause, state }}
                  ticked={ticked}
                  onTick={actions.mayDiscard ? setTicked : undefined}
                  onOpen={setOpened}
                />
              </Stack>
            </Flex>
          ) : (
            <Empty title={t.none} hint={t.hint} icon={MailCheck} />
          )
        }
      </Loaded>
      {opened && <LetterDialog path={path} letter={opened} actions={actions} onChange={setOpened} />}
    </Flex>
  );
}

function Outcome({ outcome, onClose }: { outcome: Schemas["Redriven"]; onClose: () => void }) {
  const t = useWords();
  const format = useFormat();
  const names = useStateNames();
  const meanings = useStateMeanings();
  const skipped = (["superseded", "uncertain"] as const).filter((state) => outcome[state]);
  return (
    <Alert
      color={skipped.length ? COLOURS.uncertain : "teal"}
      py={8}
      flex="none"
      withCloseButton
      closeButtonLabel={t.close}
      onClose={onClose}
    >
      <Text size="sm" fw={600}>
        {t.redriven}: {format.number(outcome.redriven)}
      </Text>
      {skipped.map((state) => (
        <Text key={state} size="sm">
          <Text span inherit fw={600}>
            {names[state]}: {format.number(outcome[state])}.
          </Text>{" "}
          {meanings[state]}
        </Text>
      ))}
    </Alert>
  );
}
