/** Redrives and discards dead letters, after asking for confirmation. */

import { Text } from "@mantine/core";
import { modals } from "@mantine/modals";
import { notifications } from "@mantine/notifications";
import { api, queries, type Schemas } from "../../../api/client";
import { useRights } from "../../../api/session";
import { notifyError } from "../../../parts/states";
import { defineWords } from "../../../text/words";
import type { OfNode } from "../health";
import { refreshStatus } from "../PauseButton";

const useWords = defineWords({
  redrive: ["Redrive", "Reprocessar"],
  force: ["Redrive anyway", "Reprocessar mesmo assim"],
  discard: ["Discard", "Descartar"],
  cancel: ["Cancel", "Cancelar"],
  close: ["Close", "Fechar"],
  some: [
    (count: number) => (count === 1 ? "this dead letter" : `${count} dead letters`),
    (count: number) => (count === 1 ? "esta mensagem" : `${count} mensagens`),
  ],
  filtered: ["every dead letter that matches the filter", "todas as mensagens que correspondem ao filtro"],
  all: ["every dead letter of this node", "todas as mensagens rejeitadas deste nó"],
  redriveEffect: [
    "They go to this node again, and to no other. Any that it rejects again come back to this list. The node may restart.",
    "Elas voltam só para este nó. As que forem rejeitadas de novo retornam a esta lista. O nó pode reiniciar.",
  ],
  forceEffect: [
    "An old message may overwrite a newer row, or bring back a deleted one.",
    "Uma mensagem antiga pode sobrescrever uma linha mais recente ou trazer de volta uma que foi excluída.",
  ],
  discardEffect: [
    "What is discarded is deleted for good, and is not delivered.",
    "O que é descartado é excluído de vez e não é entregue.",
  ],
  discarded: [(count: number) => `Discarded: ${count}`, (count: number) => `Descartadas: ${count}`],
});

export const LETTERS = "/api/v1/pipelines/{name}/nodes/{id}/dead-letters";

/** The dead letters that meet every condition given. */
export type Selection = Pick<Schemas["RedriveRequest"], "ids" | "cause" | "state">;

export function refreshLetters() {
  const lists = [LETTERS, `${LETTERS}/causes`].map((path) => queries.invalidateQueries({ queryKey: ["get", path] }));
  return Promise.all([...lists, refreshStatus()]);
}

export function useLetterActions({ name, node }: OfNode, onDone: () => void) {
  const t = useWords();
  const { edit } = useRights();
  const params = { path: { name, id: node.id } };
  const shared = { onError: notifyError, onSettled: refreshLetters };
  const redriving = api.useMutation("post", `${LETTERS}/redrive`, { ...shared, onSuccess: onDone });
  const discarding = api.useMutation("post", `${LETTERS}/discard`, {
    ...shared,
    onSuccess: ({ discarded }) => {
      notifications.show({ message: t.discarded(discarded) });
      redriving.reset();
      onDone();
    },
  });

  function ask(verb: "redrive" | "force" | "discard", { ids, cause, state }: Selection, onConfirm: () => void) {
    const which = ids ? t.some(ids.length) : cause || state ? t.filtered : t.all;
    modals.openConfirmModal({
      title: `${verb === "discard" ? t.discard : t.redrive} ${which}?`,
      children: <Text size="sm">{t[`${verb}Effect`]}</Text>,
      labels: { confirm: t[verb], cancel: t.cancel },
      confirmProps: verb === "redrive" ? {} : { color: "red" },
      closeButtonProps: { "aria-label": t.close },
      zIndex: 250,
      onConfirm,
    });
  }

  const send = (selection: Selection, allow_data_loss: boolean) =>
    redriving.mutate({ params, body: { ...selection, allow_data_loss } });
  return {
    mayDiscard: edit,
    /** An Input has no topic from which to read a dead letter again. */
    mayRedrive: edit && Boolean(node.group),
    redriving,
    discarding,
    redrive: (selection: Selection) =>
      selection.ids ? send(selection, false) : ask("redrive", selection, () => send(selection, false)),
    force: (selection: Selection) => ask("force", selection, () => send(selection, true)),
    discard: (selection: Selection) =>
      ask("discard", selection, () => discarding.mutate({ params, body: { ...selection, all: true } })),
  };
}

export type Actions = ReturnType<typeof useLetterActions>;
