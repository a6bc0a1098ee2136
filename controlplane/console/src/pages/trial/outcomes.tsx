import { Badge } from "@mantine/core";
import type { Schemas } from "../../api/client";
import { defineWords } from "../../text/words";

export const useOutcomeNames = defineWords({
  newly_rejected: ["Newly rejected", "Passa a ser rejeitada"],
  dropped: ["Dropped", "Descartada"],
  changed: ["Changed", "Alterada"],
  no_longer_rejected: ["No longer rejected", "Deixa de ser rejeitada"],
  still_rejected: ["Still rejected", "Continua rejeitada"],
  rejected: ["Rejected", "Rejeitada"],
  handled: ["Handled", "Processada"],
  same: ["Same", "Igual"],
});

/** The outcomes that most need attention come first. */
export const COLOURS = {
  newly_rejected: "red",
  rejected: "red",
  dropped: "orange",
  changed: "blue",
  no_longer_rejected: "teal",
  still_rejected: "gray",
  handled: "teal",
  same: "gray",
};
export type Outcome = keyof typeof COLOURS;

/** The verdict, made finer as `duto try` prints it. */
export function outcomeOf({ verdict, draft }: Schemas["TrialItem"]): Outcome {
  if (verdict === "new") return draft.rejections.length ? "rejected" : draft.results.length ? "handled" : "dropped";
  return verdict === "same" && draft.rejections.length ? "still_rejected" : verdict;
}

export function OutcomeBadge({ outcome }: { outcome: Outcome }) {
  return (
    <Badge color={COLOURS[outcome]} style={{ flexShrink: 0 }}>
      {useOutcomeNames()[outcome]}
    </Badge>
  );
}
