import { Badge, NavLink, Paper, Text } from "@mantine/core";
import type { Schemas } from "../../../api/client";
import { useFormat } from "../../../text/format";
import { defineWords } from "../../../text/words";

const useWords = defineWords({
  causes: ["Causes", "Causas"],
  all: ["All causes", "Todas as causas"],
  last: ["Last", "Última"],
  more: ["Only the most frequent causes are listed.", "Só as causas mais frequentes são listadas."],
});

type Props = {
  causes: { items: Schemas["ShownCause"][]; next?: string | null };
  total?: number | null;
  chosen?: string;
  onChoose: (cause?: string) => void;
};

export function Causes({ causes, total, chosen, onChoose }: Props) {
  const t = useWords();
  const format = useFormat();
  const choice = (id: string | undefined, count?: number | null) => ({
    active: id === chosen,
    "aria-pressed": id === chosen,
    onClick: () => onChoose(id),
    rightSection: <Badge color="gray">{format.number(count)}</Badge>,
  });
  return (
    <Paper role="group" aria-label={t.causes} w="26%" miw={220} flex="none" style={{ overflowY: "auto" }}>
      <NavLink component="button" label={t.all} fw={500} {...choice(undefined, total)} />
      {causes.items.map(({ id, error, count, last_rejected_at }) => (
        <NavLink
          key={id}
          component="button"
          label={
            <Text size="xs" ff="monospace" lineClamp={3} title={error} style={{ overflowWrap: "anywhere" }}>
              {error}
            </Text>
          }
          description={`${t.last}: ${format.ago(last_rejected_at)}`}
          {...choice(id, count)}
        />
      ))}
      {causes.next && (
        <Text size="xs" c="dimmed" p="sm">
          {t.more}
        </Text>
      )}
    </Paper>
  );
}
