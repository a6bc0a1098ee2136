/** Explains why a dead letter is still listed. */

import { Badge } from "@mantine/core";
import type { Schemas } from "../../../api/client";
import { defineWords } from "../../../text/words";

export type Letter = Schemas["ShownDeadLetter"];
export type State = Letter["state"];

export const COLOURS = { rejected: "red", superseded: "gray", uncertain: "yellow" };

export const useStateNames = defineWords({
  rejected: ["Rejected", "Rejeitada"],
  superseded: ["Superseded", "Superada"],
  uncertain: ["Uncertain", "Incerta"],
});

export const useStateMeanings = defineWords({
  rejected: ["The node refused it.", "O nó a recusou."],
  superseded: [
    "Its row has come again since, or a reload has read it again. Sending it would overwrite or repeat data, so it is never sent: discard it.",
    "A linha dela chegou de novo depois, ou uma recarga já a releu. Enviá-la sobrescreveria ou repetiria dados, por isso ela nunca é enviada: descarte-a.",
  ],
  uncertain: [
    "Duto cannot tell whether its row has come again since. It is sent only if you accept that it may overwrite a newer row.",
    "O Duto não tem como saber se a linha dela chegou de novo depois. Ela só é enviada se você aceitar que pode sobrescrever uma linha mais recente.",
  ],
});

export function LetterState({ state }: { state: State }) {
  return (
    <Badge color={COLOURS[state]} title={useStateMeanings()[state]}>
      {useStateNames()[state]}
    </Badge>
  );
}
