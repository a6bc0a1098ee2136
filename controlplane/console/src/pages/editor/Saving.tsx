/** Whether the draft is saved, and what to do when it cannot be. */

import { Alert, Button, Group, Loader, Modal, Stack, Text } from "@mantine/core";
import { useWindowEvent } from "@mantine/hooks";
import { Check, CircleAlert, Download } from "lucide-react";
import { useEffect, useState } from "react";
import { useBlocker } from "react-router";
import { errorText } from "../../parts/states";
import { VersionDiff } from "../../publishing/VersionDiff";
import { defineWords } from "../../text/words";
import type { Draft, DraftState } from "./Draft";
import { exportDraft } from "./files";

const useWords = defineWords({
  status: ["State of the draft", "Estado do rascunho"],
  saved: ["Saved", "Salvo"],
  saving: ["Saving…", "Salvando…"],
  unsaved: ["Not saved", "Não salvo"],
  failed: ["Your changes are not saved.", "Suas alterações não foram salvas."],
  again: ["Try again", "Tentar de novo"],
  exportMine: ["Export mine", "Exportar o meu"],
  conflict: ["Someone else has changed this draft", "Outra pessoa alterou este rascunho"],
  conflictHint: [
    "Their draft is the saved one; yours is only in this window. Export yours to keep it, then continue from theirs.",
    "O rascunho dessa pessoa é o que está salvo, e o seu existe só nesta janela. Exporte o seu para guardá-lo e continue a partir do dela.",
  ],
  compare: ["Compare", "Comparar"],
  legend: ["− only in theirs   + only in yours", "− só no da outra pessoa   + só no seu"],
  later: ["Decide later", "Decidir depois"],
  take: ["Discard mine and take theirs", "Descartar o meu e usar o dela"],
  leaving: ["Leave without saving?", "Sair sem salvar?"],
  leavingHint: [
    "Your latest changes could not be saved, and are lost if you leave.",
    "Suas últimas alterações não puderam ser salvas e serão perdidas se você sair.",
  ],
  stay: ["Stay", "Ficar"],
  leave: ["Discard and leave", "Descartar e sair"],
});

type Props = { draft: Draft; state: DraftState };

export function SaveStatus({ state: { unsaved, error, theirs } }: Pick<Props, "state">) {
  const t = useWords();
  const stuck = unsaved && Boolean(error || theirs);
  const Icon = stuck ? CircleAlert : Check;
  return (
    <Group role="status" aria-label={t.status} gap={6} mr="xs" fz="sm" c={stuck ? "red" : "dimmed"}>
      {unsaved && !stuck ? <Loader size={14} color="gray" /> : <Icon size={16} aria-hidden />}
      {stuck ? t.unsaved : unsaved ? t.saving : t.saved}
    </Group>
  );
}

function ExportMine({ draft, size }: { draft: Draft; size?: string }) {
  const act = () => exportDraft(draft.name, draft.state().document);
  return (
    <Button variant="default" size={size} leftSection={<Download size={16} aria-hidden />} onClick={act}>
      {useWords().exportMine}
    </Button>
  );
}

export function SaveTrouble({ draft, state: { document, unsaved, error, theirs } }: Props) {
  const t = useWords();
  const [postponed, setPostponed] = useState(false);
  if (!unsaved || !(error || theirs)) return null;
  return (
    <>
      <Alert color="red" radius={0} py="xs" flex="none">
        <Group gap="xs">
          <Text size="sm" flex="1 1 240px">
            <b>{t.failed}</b> {theirs ? `${t.conflict}.` : errorText(error)}
          </Text>
          {!theirs && <ExportMine draft={draft} size="xs" />}
          <Button variant="default" size="xs" onClick={theirs ? () => setPostponed(false) : draft.save}>
            {theirs ? t.compare : t.again}
          </Button>
        </Group>
      </Alert>
      {theirs && (
        <Modal
          opened={!postponed}
          onClose={() => setPostponed(true)}
          title={t.conflict}
          size={960}
          withCloseButton={false}
        >
          <Stack>
            <Text size="sm">{t.conflictHint}</Text>
            <Text size="xs" c="dimmed" mb={-8} style={{ whiteSpace: "pre" }}>
              {t.legend}
            </Text>
            <VersionDiff before={theirs.document} after={document} />
            <Group gap="xs">
              <ExportMine draft={draft} />
              <Button variant="default" ml="auto" onClick={() => setPostponed(true)}>
                {t.later}
              </Button>
              <Button color="red" onClick={() => draft.take(theirs)}>
                {t.take}
              </Button>
            </Group>
          </Stack>
        </Modal>
      )}
    </>
  );
}

/** Going to another page saves first, and asks only if that fails. `unread` is text that is not in the draft. */
export function LeaveGuard({ draft, state, unread = false }: Props & { unread?: boolean }) {
  const t = useWords();
  const wouldLose = () => unread || draft.state().unsaved;
  const blocker = useBlocker(
    ({ currentLocation, nextLocation }) => wouldLose() && currentLocation.pathname !== nextLocation.pathname,
  );
  useWindowEvent("beforeunload", (event) => wouldLose() && event.preventDefault());
  useEffect(() => {
    if (blocker.state !== "blocked") return;
    if (state.unsaved) draft.save();
    else if (!unread) blocker.proceed();
  }, [blocker, draft, state.unsaved, unread]);
  const asking = blocker.state === "blocked" && Boolean(unread || state.error || state.theirs);
  return (
    <Modal
      opened={asking}
      onClose={() => blocker.reset?.()}
      title={t.leaving}
      size="lg"
      withCloseButton={false}
      zIndex={201}
    >
      <Text size="sm">{t.leavingHint}</Text>
      <Group gap="xs" mt="md">
        <ExportMine draft={draft} />
        <Button variant="default" ml="auto" data-autofocus onClick={blocker.reset}>
          {t.stay}
        </Button>
        <Button color="red" onClick={blocker.proceed}>
          {t.leave}
        </Button>
      </Group>
    </Modal>
  );
}
