import { Badge, Button, Center, Paper, Table } from "@mantine/core";
import { useInfiniteQuery } from "@tanstack/react-query";
import { Scaling } from "lucide-react";
import { client } from "../../api/client";
import { Empty, Loaded } from "../../parts/states";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";
import type { OfNode } from "./health";

const useWords = defineWords({
  time: ["When", "Quando"],
  kind: ["Event", "Evento"],
  copies: ["Copies", "Cópias"],
  reason: ["Reason", "Motivo"],
  scaled: ["Scaled", "Escalou"],
  held: ["Held", "Manteve"],
  stalled: ["Stalled", "Sem progresso"],
  recovered: ["Recovered", "Recuperou-se"],
  hung: ["Hung", "Travou"],
  out_of_memory: ["Out of memory", "Sem memória"],
  dropped: ["Dropped messages", "Perdeu mensagens"],
  disk: ["Disk space", "Espaço em disco"],
  warning: ["Warning", "Aviso"],
  differences: ["Differences", "Diferenças"],
  none: ["No events", "Nenhum evento"],
  hint: [
    "When Duto adds or removes a copy, or sees the node stall, it says why here.",
    "Quando o Duto adiciona ou remove uma cópia, ou vê o nó parar de progredir, ele diz aqui o motivo.",
  ],
  older: ["Show older ones", "Mostrar os mais antigos"],
});

const COLOURS = {
  scaled: "blue",
  held: "gray",
  stalled: "orange",
  recovered: "teal",
  hung: "red",
  out_of_memory: "orange",
  dropped: "red",
  disk: "orange",
  warning: "yellow",
  differences: "red",
};

export function Events({ name, node }: OfNode) {
  const t = useWords();
  const format = useFormat();
  const events = useInfiniteQuery({
    queryKey: ["events", name, node.id],
    queryFn: async ({ pageParam: cursor }) => {
      const params = { path: { name }, query: { node: node.id, cursor } };
      return (await client.GET("/api/v1/pipelines/{name}/events", { params })).data;
    },
    initialPageParam: undefined as string | undefined,
    getNextPageParam: (page) => page?.next,
    select: ({ pages }) => pages.flatMap((page) => page?.items ?? []),
    refetchInterval: 5000,
  });
  return (
    <Loaded query={events}>
      {(items) =>
        items.length ? (
          <Paper>
            <Table>
              <Table.Thead>
                <Table.Tr>
                  <Table.Th w={230}>{t.time}</Table.Th>
                  <Table.Th w={170}>{t.kind}</Table.Th>
                  <Table.Th w={90} ta="right">
                    {t.copies}
                  </Table.Th>
                  <Table.Th>{t.reason}</Table.Th>
                </Table.Tr>
              </Table.Thead>
              <Table.Tbody>
                {items.map(({ id, time, kind, reason, detail }) => (
                  <Table.Tr key={id}>
                    <Table.Td>{format.time(time)}</Table.Td>
                    <Table.Td>
                      <Badge color={COLOURS[kind]}>{t[kind]}</Badge>
                    </Table.Td>
                    <Table.Td ta="right">{[...new Set([detail.before, detail.copies])].join(" → ") || "–"}</Table.Td>
                    <Table.Td style={{ overflowWrap: "anywhere" }}>{reason}</Table.Td>
                  </Table.Tr>
                ))}
              </Table.Tbody>
            </Table>
            {events.hasNextPage && (
              <Center p="xs">
                <Button
                  variant="subtle"
                  size="xs"
                  loading={events.isFetchingNextPage}
                  onClick={() => events.fetchNextPage()}
                >
                  {t.older}
                </Button>
              </Center>
            )}
          </Paper>
        ) : (
          <Empty title={t.none} hint={t.hint} icon={Scaling} />
        )
      }
    </Loaded>
  );
}
