/** Shows a plan, and carries out that plan and no other. */

import { Alert, Button, Checkbox, Group, Modal, Stack, Text, TextInput } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { notifications } from "@mantine/notifications";
import { keepPreviousData, useIsMutating, useMutation, useQuery } from "@tanstack/react-query";
import { CircleAlert, RefreshCw } from "lucide-react";
import { useState } from "react";
import { ApiError, queries, type Schemas } from "../api/client";
import { errorText, Failed, Loading } from "../parts/states";
import { defineWords } from "../text/words";
import { type Action, askPlan, carryOut } from "./actions";
import { PlanView } from "./PlanView";
import { Problems } from "./Problems";

export type PublishAction = Action;

const useWords = defineWords({
  publishTitle: [(name: string) => `Publish ${name}`, (name: string) => `Publicar ${name}`],
  rollbackTitle: [(n: number) => `Roll back to version ${n}`, (n: number) => `Reverter para a versão ${n}`],
  replayTitle: [(n: number) => `Reload n${n} from the beginning`, (n: number) => `Recarregar n${n} desde o início`],
  publishIntro: [
    "The draft becomes the running version. Only the nodes that changed are touched.",
    "O rascunho passa a ser a versão em execução. Só os nós que mudaram são afetados.",
  ],
  rollbackIntro: [
    "That version is published again as a new one, with today's group suffixes. The draft is left alone.",
    "Essa versão é publicada de novo, como uma nova, com os sufixos de grupo atuais. O rascunho não muda.",
  ],
  replayIntro: [
    "The node gets a new group suffix, and reads its messages again. No other edit of the draft is published.",
    "O nó ganha um novo sufixo de grupo e relê suas mensagens. Nenhuma outra edição do rascunho é publicada.",
  ],
  publish: ["Publish", "Publicar"],
  rollback: ["Roll back", "Reverter"],
  replay: ["Reload", "Recarregar"],
  cancel: ["Cancel", "Cancelar"],
  close: ["Close", "Fechar"],
  note: ["Note", "Nota"],
  noteHint: ["Optional: what changed, and why", "Opcional: o que mudou e por quê"],
  suffix: ["New group suffix", "Novo sufixo do grupo"],
  suffixHint: ["The next of v2, v3, …", "O próximo entre v2, v3, …"],
  planning: ["Making the plan, and compiling any code…", "Montando o plano e compilando o código…"],
  makes: [(n: number) => `Makes version ${n}`, (n: number) => `Cria a versão ${n}`],
  refused: ["Fix these problems first", "Corrija estes problemas antes"],
  warnings: ["Warnings", "Avisos"],
  loss: ["This would lose or repeat data", "Isto perde ou repete dados"],
  accept: ["I accept that data is lost or repeated", "Aceito que dados sejam perdidos ou repetidos"],
  stale: ["The plan has changed", "O plano mudou"],
  staleHint: [
    "Nothing was published. This is the new plan: read it, and confirm again.",
    "Nada foi publicado. Este é o novo plano: leia e confirme de novo.",
  ],
  failed: ["That did not work", "Não deu certo"],
  done: [
    (name: string, n: number) => `Published version ${n} of ${name}`,
    (name: string, n: number) => `Versão ${n} de ${name} publicada`,
  ],
});

type Props = {
  name: string;
  action: Action;
  opened: boolean;
  onClose: () => void;
  /** Called after `onClose`, with the new version's number. */
  onDone?: (version: number) => void;
};

const PLAN = "plan";

export function PublishDialog({ opened, ...props }: Props) {
  const t = useWords();
  const { name, action, onClose } = props;
  const busy = useIsMutating({ mutationKey: [PLAN] }) > 0;
  const title =
    action.kind === "publish"
      ? t.publishTitle(name)
      : action.kind === "rollback"
        ? t.rollbackTitle(action.version)
        : t.replayTitle(action.node);
  return (
    <Modal
      opened={opened}
      onClose={() => busy || onClose()}
      title={title}
      size={760}
      closeOnClickOutside={false}
      closeButtonProps={{ "aria-label": t.close, disabled: busy }}
      transitionProps={{ exitDuration: 0 }}
      styles={{ title: { fontWeight: 600 }, body: { paddingBottom: 0 } }}
    >
      {opened && <Review {...props} />}
    </Modal>
  );
}

function Review({ name, action, onClose, onDone }: Omit<Props, "opened">) {
  const t = useWords();
  const [note, setNote] = useState("");
  const [typed, setTyped] = useState("");
  const [suffix] = useDebouncedValue(typed, 300);
  // Consent is to one plan, so another plan must be accepted again.
  const [accepted, setAccepted] = useState<string | null>(null);
  const intent = { name, action, suffix: suffix.trim() || undefined };
  const queryKey = [PLAN, intent];
  // A plan is made for each opening, and never changes unannounced while it is read.
  const planning = useQuery({
    queryKey,
    queryFn: () => askPlan(intent),
    staleTime: "static",
    gcTime: 0,
    placeholderData: keepPreviousData,
  });
  const publishing = useMutation({
    mutationKey: [PLAN],
    mutationFn: ({ plan_id }: Schemas["Plan"]) =>
      carryOut(intent, { plan_id, note: note.trim() || null, allow_data_loss: accepted === plan_id }),
    onSuccess({ version }) {
      notifications.show({ color: "teal", message: t.done(name, version) });
      queries.invalidateQueries({ predicate: (query) => query.queryKey[0] !== PLAN });
      onClose();
      onDone?.(version);
    },
    onError(error) {
      if (error instanceof ApiError && error.details.plan) queries.setQueryData(queryKey, error.details.plan);
    },
  });
  const plan = planning.error ? undefined : planning.data;
  const loses = Boolean(plan?.data_loss.length);
  const ready = plan && !planning.isFetching && typed === suffix && (!loses || accepted === plan.plan_id);
  return (
    <Stack>
      <Text size="sm" c="dimmed">
        {t[`${action.kind}Intro`]}
      </Text>
      {action.kind === "replay" && (
        <TextInput
          label={t.suffix}
          placeholder={t.suffixHint}
          value={typed}
          onChange={(event) => {
            setTyped(event.currentTarget.value);
            if (publishing.error) publishing.reset();
          }}
          maw={280}
        />
      )}
      {publishing.error && <Refusal key={publishing.submittedAt} error={publishing.error} />}
      {planning.error && <Refusal error={planning.error} retry={planning.refetch} />}
      {planning.isPending && <Loading rows={4} />}
      {plan && (
        <>
          <PlanView plan={plan} />
          <Problems title={t.warnings} colour="yellow" problems={plan.warnings} />
          <Problems title={t.loss} colour="red" problems={plan.data_loss}>
            <Checkbox
              mt="sm"
              color="red.9"
              label={t.accept}
              checked={accepted === plan.plan_id}
              onChange={(event) => setAccepted(event.currentTarget.checked ? plan.plan_id : null)}
            />
          </Problems>
          <TextInput
            label={t.note}
            placeholder={t.noteHint}
            maxLength={2000}
            value={note}
            onChange={(event) => setNote(event.currentTarget.value)}
          />
        </>
      )}
      <Group gap="xs" pos="sticky" bottom={0} py="md" mt="-xs" bg="var(--mantine-color-body)" style={{ zIndex: 1 }}>
        <Text size="sm" c="dimmed" flex={1}>
          {planning.isPending ? t.planning : plan && t.makes(plan.version)}
        </Text>
        <Button variant="default" onClick={onClose} disabled={publishing.isPending}>
          {t.cancel}
        </Button>
        <Button
          color={loses ? "red" : undefined}
          disabled={!ready}
          loading={publishing.isPending}
          onClick={() => plan && publishing.mutate(plan)}
        >
          {t[action.kind]}
        </Button>
      </Group>
    </Stack>
  );
}

/** A long plan may have been scrolled past the place where a refusal appears. */
function reveal(element: HTMLElement | null) {
  element?.scrollIntoView({ block: "center" });
}

function Refusal({ error, retry }: { error: Error; retry?: () => void }) {
  const t = useWords();
  const details = error instanceof ApiError ? error.details : {};
  return (
    <div ref={retry ? undefined : reveal}>
      {details.problems?.length ? (
        <Problems title={t.refused} colour="red" problems={details.problems} />
      ) : details.plan ? (
        <Alert color="yellow" title={t.stale} icon={<RefreshCw aria-hidden />}>
          {t.staleHint}
        </Alert>
      ) : retry && (details.status ?? 500) >= 500 ? (
        <Failed error={error} retry={retry} />
      ) : (
        <Alert color="red" title={t.failed} icon={<CircleAlert aria-hidden />}>
          {errorText(error)}
        </Alert>
      )}
    </div>
  );
}
