import { Alert, Button, Group, Text } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { TriangleAlert } from "lucide-react";
import { api, client, everyItem } from "../../api/client";
import { useRights } from "../../api/session";
import { confirmLoss } from "../../parts/confirm";
import { errorText } from "../../parts/states";
import { defineWords } from "../../text/words";

const useWords = defineWords({
  title: [
    (node: number, pipeline: string) =>
      `Duto is still trying to remove what n${node} of ${pipeline} made at its source`,
    (node: number, pipeline: string) => `O Duto ainda tenta remover o que n${node} de ${pipeline} criou na origem`,
  ],
  giveUp: ["Give up", "Desistir"],
  ask: ["Give up this removal?", "Desistir desta remoção?"],
  effect: [
    "If the server still exists, you must remove it yourself. A replication slot keeps WAL until the disk is full.",
    "Se o servidor ainda existir, a remoção fica por sua conta. Um slot de replicação retém WAL até encher o disco.",
  ],
});

/** The removals that have failed, such as that of a replication slot whose server does not answer. */
export function Removals() {
  const t = useWords();
  const { edit } = useRights();
  const removals = useQuery({
    queryKey: ["pipelines", "removals"],
    queryFn: () => everyItem((query) => client.GET("/api/v1/removals", { params: { query } })),
    refetchInterval: 10_000,
  });
  const giveUp = api.useMutation("delete", "/api/v1/removals/{id}", { onSettled: () => removals.refetch() });
  return removals.data
    ?.filter(({ error }) => error)
    .map(({ id, node, pipeline, resource, error }) => (
      <Alert key={id} color="yellow" mb="md" title={t.title(node, pipeline)} icon={<TriangleAlert aria-hidden />}>
        <Group justify="space-between" wrap="nowrap" align="start">
          <Text size="sm" style={{ whiteSpace: "pre-wrap", overflowWrap: "anywhere" }}>
            {[resource, error, giveUp.error && errorText(giveUp.error)].filter(Boolean).join("\n")}
          </Text>
          {edit && (
            <Button
              variant="default"
              size="xs"
              flex="none"
              onClick={() => confirmLoss(t.ask, t.effect, t.giveUp, () => giveUp.mutate({ params: { path: { id } } }))}
            >
              {t.giveUp}
            </Button>
          )}
        </Group>
      </Alert>
    ));
}
