import { Alert, Badge, Box, Button, Group, Modal, Stack, Text } from "@mantine/core";
import { useState } from "react";
import { Content, MessageView } from "../../../parts/MessageView";
import { useFormat } from "../../../text/format";
import { defineWords } from "../../../text/words";
import type { Actions } from "./actions";
import { CorrectionForm } from "./CorrectionForm";
import { COLOURS, type Letter, LetterState, useStateMeanings } from "./states";

const useWords = defineWords({
  title: ["Dead letter", "Mensagem rejeitada"],
  error: ["Error", "Erro"],
  corrected: ["Corrected", "Corrigida"],
  again: [(count: number) => `Redrives: ${count}`, (count: number) => `Reprocessamentos: ${count}`],
  partition: ["partition", "partição"],
  correct: ["Correct", "Corrigir"],
  redrive: ["Redrive", "Reprocessar"],
  force: ["Redrive anyway", "Reprocessar mesmo assim"],
  discard: ["Discard", "Descartar"],
  close: ["Close", "Fechar"],
  atSource: [
    "An Input's dead letters cannot be redriven. Fix the message at its source.",
    "As mensagens rejeitadas por uma Entrada não podem ser reprocessadas. Corrija-as na origem.",
  ],
});

type Props = {
  path: { name: string; id: number };
  letter: Letter;
  actions: Actions;
  /** Called with the corrected dead letter, or with none to close. */
  onChange: (letter?: Letter) => void;
};

export function LetterDialog({ path, letter, actions, onChange }: Props) {
  const t = useWords();
  const format = useFormat();
  const meanings = useStateMeanings();
  const [correcting, setCorrecting] = useState(false);
  const { state } = letter;
  const selection = { ids: [letter.id] };
  return (
    <Modal
      opened
      size="xl"
      title={t.title}
      onClose={() => onChange()}
      closeOnClickOutside={!correcting}
      closeOnEscape={!correcting}
      closeButtonProps={{ "aria-label": t.close }}
    >
      <Stack gap="sm">
        <Group gap="xs">
          <LetterState state={state} />
          {letter.corrected && <Badge color="blue">{t.corrected}</Badge>}
          {letter.redrives > 0 && <Badge color="gray">{t.again(letter.redrives)}</Badge>}
          <Text size="xs" c="dimmed">
            {format.time(letter.rejected_at)}
            {letter.topic && ` · ${letter.topic}, ${t.partition} ${letter.partition}, offset ${letter.offset}`}
          </Text>
        </Group>
        {state !== "rejected" && (
          <Alert color={COLOURS[state]} title={letter.skipped_because}>
            {meanings[state]}
          </Alert>
        )}
        <Box role="group" aria-label={t.error}>
          <Text size="xs" fw={600} c="dimmed" mb={4}>
            {t.error}
          </Text>
          <Content text={letter.error} />
        </Box>
        {correcting ? (
          <CorrectionForm
            path={path}
            letter={letter}
            onDone={(corrected) => {
              setCorrecting(false);
              onChange(corrected);
            }}
          />
        ) : (
          <>
            <MessageView message={letter} />
            {actions.mayDiscard && (
              <Group gap="xs" mt="xs">
                <Button
                  variant="default"
                  mr="auto"
                  loading={actions.discarding.isPending}
                  onClick={() => actions.discard(selection)}
                >
                  {t.discard}
                </Button>
                {actions.mayRedrive ? (
                  <Button variant="default" onClick={() => setCorrecting(true)}>
                    {t.correct}
                  </Button>
                ) : (
                  <Text size="xs" c="dimmed">
                    {t.atSource}
                  </Text>
                )}
                {actions.mayRedrive && state !== "superseded" && (
                  <Button
                    loading={actions.redriving.isPending}
                    onClick={() => (state === "uncertain" ? actions.force : actions.redrive)(selection)}
                  >
                    {state === "uncertain" ? t.force : t.redrive}
                  </Button>
                )}
              </Group>
            )}
          </>
        )}
      </Stack>
    </Modal>
  );
}
