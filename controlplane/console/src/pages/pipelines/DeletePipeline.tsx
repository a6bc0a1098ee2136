import { Alert, Button, Checkbox, Group, List, Modal, Stack, Text } from "@mantine/core";
import { TriangleAlert } from "lucide-react";
import { useState } from "react";
import { ApiError, api, queries, type Schemas } from "../../api/client";
import { errorText } from "../../parts/states";
import { defineWords } from "../../text/words";

const useWords = defineWords({
  title: [(name: string) => `Delete ${name}?`, (name: string) => `Excluir ${name}?`],
  effect: [
    "Its nodes stop, and its draft, versions and topics are deleted for good. So are its replication slots. What it has delivered stays where it is.",
    "Os nós param, e o rascunho, as versões e os tópicos são excluídos de vez, assim como seus slots de replicação. O que já foi entregue continua no destino.",
  ],
  loss: ["This would lose data", "Isto causaria perda de dados"],
  accept: ["I accept this loss", "Aceito esta perda"],
  remove: ["Delete", "Excluir"],
  cancel: ["Cancel", "Cancelar"],
  close: ["Close", "Fechar"],
});

/** The first request never allows a loss. If there would be one, the server names it, and the user is asked again. */
export function DeletePipeline({ name, onClose }: { name: string; onClose: () => void }) {
  const t = useWords();
  const [losses, setLosses] = useState<Schemas["Problem"][]>();
  const [accepted, setAccepted] = useState(false);
  const lossesOf = (error: unknown) => (error instanceof ApiError && error.details.data_loss) || undefined;
  const remove = api.useMutation("delete", "/api/v1/pipelines/{name}", {
    onError: (error) => setLosses(lossesOf(error) ?? losses),
    onSuccess: async () => {
      // A new pipeline may take the name, and must not be shown this one's draft or versions.
      queries.removeQueries({ type: "inactive" });
      await queries.invalidateQueries({ queryKey: ["pipelines"] });
      onClose();
    },
  });
  return (
    <Modal opened onClose={onClose} title={t.title(name)} closeButtonProps={{ "aria-label": t.close }}>
      <Stack>
        <Text size="sm">{t.effect}</Text>
        {losses && (
          <>
            <Alert color="red" title={t.loss} icon={<TriangleAlert aria-hidden />}>
              <List size="sm">
                {losses.map((loss) => (
                  <List.Item key={`${loss.node} ${loss.message}`}>{loss.message}</List.Item>
                ))}
              </List>
            </Alert>
            <Checkbox label={t.accept} checked={accepted} onChange={() => setAccepted(!accepted)} />
          </>
        )}
        {remove.error && !lossesOf(remove.error) && <Alert color="red">{errorText(remove.error)}</Alert>}
        <Group justify="end" gap="xs">
          <Button variant="default" onClick={onClose} data-autofocus>
            {t.cancel}
          </Button>
          <Button
            color="red"
            loading={remove.isPending}
            disabled={losses && !accepted}
            onClick={() => remove.mutate({ params: { path: { name }, query: { allow_data_loss: accepted } } })}
          >
            {t.remove}
          </Button>
        </Group>
      </Stack>
    </Modal>
  );
}
