import { Button, Stack, Text } from "@mantine/core";
import { WandSparkles } from "lucide-react";
import { defineWords } from "../../../text/words";
import type { Preview } from "./usePreview";

const useWords = defineWords({
  recent: ["Propose columns from recent messages", "Sugerir colunas pelas mensagens recentes"],
  pasted: ["Propose columns from the pasted messages", "Sugerir colunas pelas mensagens coladas"],
  added: [
    (count: number) => `${count} ${count === 1 ? "column was" : "columns were"} added. Check the types.`,
    (count: number) => `${count} ${count === 1 ? "coluna adicionada" : "colunas adicionadas"}. Confira os tipos.`,
  ],
  none: ["There is no column to add.", "Não há coluna a adicionar."],
  unsampled: ["There are no messages to read. See the results.", "Não há mensagens para ler. Veja os resultados."],
});

export function ProposeColumns({ preview }: { preview: Preview }) {
  const t = useWords();
  const { choice, proposal, proposing, propose } = preview;
  return (
    <Stack gap={4} align="start">
      <Button
        size="compact-xs"
        variant="light"
        leftSection={<WandSparkles size={12} aria-hidden />}
        loading={proposing}
        onClick={propose}
      >
        {t[choice.source]}
      </Button>
      {proposal !== undefined && (
        <Text role="status" size="xs" style={{ overflowWrap: "anywhere" }}>
          {proposal ? [proposal.added ? t.added(proposal.added) : t.none, ...proposal.notes].join(" ") : t.unsampled}
        </Text>
      )}
    </Stack>
  );
}
