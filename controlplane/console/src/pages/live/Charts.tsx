import { AreaChart } from "@mantine/charts";
import { Group, Paper, SimpleGrid, Text, Title } from "@mantine/core";
import { ChartLine } from "lucide-react";
import { api, type Schemas } from "../../api/client";
import { Empty, Loaded } from "../../parts/states";
import { useFormat } from "../../text/format";
import { defineWords, useLanguage } from "../../text/words";
import type { OfNode } from "./health";

const useWords = defineWords({
  rate: ["Messages a second", "Mensagens por segundo"],
  read: ["Read", "Lidas"],
  written: ["Written", "Gravadas"],
  dead_letters: ["Rejected", "Rejeitadas"],
  lag: ["Lag, at most", "Atraso, no máximo"],
  copies: ["Copies", "Cópias"],
  latency_seconds: ["Latency", "Latência"],
  none: ["No recent figures", "Sem dados recentes"],
  soon: [
    "The charts cover the last 15 minutes, and begin a few seconds after the node starts.",
    "Os gráficos cobrem os últimos 15 minutos e começam alguns segundos depois que o nó inicia.",
  ],
});

type MetricsPoint = Schemas["MetricsPoint"];
type Figure = Exclude<keyof MetricsPoint, "time" | "lag_exact">;

const COLOURS = {
  read: "blue.6",
  written: "teal.6",
  dead_letters: "red.6",
  lag: "orange.6",
  copies: "violet.5",
  latency_seconds: "cyan.6",
};
const DASHES: Partial<Record<Figure, string>> = { written: "5 3", dead_letters: "2 2" };
/** A longer time between two moments is a gap, as while the whole pipeline was paused. */
const GAP_MILLISECONDS = 60_000;

export function Charts({ name, node }: OfNode) {
  const t = useWords();
  const format = useFormat();
  const params = { path: { name, id: node.id } };
  const history = api.useQuery(
    "get",
    "/api/v1/pipelines/{name}/nodes/{id}/history",
    { params },
    { refetchInterval: 5000 },
  );
  const delay = (seconds: number) =>
    seconds < 1 ? `${format.number(Math.round(seconds * 1000))} ms` : format.duration(seconds);
  const rates: Figure[] = !node.group ? ["written"] : node.type.startsWith("output.") ? ["read"] : ["read", "written"];
  return (
    <Loaded query={history}>
      {({ items }) =>
        items.length < 2 ? (
          <Empty title={t.none} hint={t.soon} icon={ChartLine} />
        ) : (
          <SimpleGrid cols={2} spacing="sm" h="100%" style={{ gridAutoRows: "minmax(130px, 1fr)" }}>
            <Chart title={t.rate} moments={items} figures={[...rates, "dead_letters"]} write={format.compact} />
            {node.group && <Chart title={t.lag} moments={items} figures={["lag"]} write={format.compact} />}
            {node.group && (
              <Chart title={t.latency_seconds} moments={items} figures={["latency_seconds"]} write={delay} />
            )}
            <Chart title={t.copies} moments={items} figures={["copies"]} write={format.number} />
          </SimpleGrid>
        )
      }
    </Loaded>
  );
}

type ChartProps = { title: string; moments: MetricsPoint[]; figures: Figure[]; write: (value: number) => string };

function Chart({ title, moments, figures, write }: ChartProps) {
  const t = useWords();
  const language = useLanguage();
  const clock = (time: unknown) => new Date(Number(time)).toLocaleTimeString(language, { hourCycle: "h23" });
  const data = moments.flatMap((moment, index) => {
    const time = Date.parse(moment.time);
    const gap = time - Date.parse(moments[index - 1]?.time ?? moment.time) > GAP_MILLISECONDS;
    return [...(gap ? [{ time: time - 1 }] : []), { ...moment, time }];
  });
  const latest = (figure: Figure) => {
    const value = moments.at(-1)?.[figure];
    return value == null ? "–" : write(value);
  };
  const counts = figures.includes("copies") || figures.includes("lag");
  return (
    <Paper
      component="figure"
      aria-label={title}
      m={0}
      px="sm"
      py={8}
      display="flex"
      style={{ flexDirection: "column" }}
    >
      <Group justify="space-between" mb={6}>
        <Title order={3} fz="sm">
          {title}
        </Title>
        <Group gap="sm">
          {figures.map((figure) => (
            <Group key={figure} gap={5}>
              {figures.length > 1 && (
                <>
                  <svg width={14} height={2} aria-hidden="true">
                    <path
                      d="M0 1h14"
                      strokeWidth={2}
                      strokeDasharray={DASHES[figure]}
                      stroke={`var(--mantine-color-${COLOURS[figure].replace(".", "-")})`}
                    />
                  </svg>
                  <Text size="xs" c="dimmed">
                    {t[figure]}
                  </Text>
                </>
              )}
              <Text size="xs" fw={600}>
                {latest(figure)}
              </Text>
            </Group>
          ))}
        </Group>
      </Group>
      <AreaChart
        flex={1}
        mih={0}
        data={data}
        dataKey="time"
        series={figures.map((name) => ({ name, label: t[name], color: COLOURS[name], strokeDasharray: DASHES[name] }))}
        curveType={figures.includes("copies") ? "stepAfter" : "linear"}
        connectNulls={false}
        withDots={figures.includes("latency_seconds")}
        dotProps={{ r: 1.5, strokeWidth: 0 }}
        strokeWidth={1.5}
        tickLine="none"
        valueFormatter={write}
        xAxisProps={{
          type: "number",
          domain: ["dataMin", "dataMax"],
          tickFormatter: clock,
          minTickGap: 48,
          height: 22,
        }}
        yAxisProps={{ allowDecimals: !counts, tickCount: 3, width: 60 }}
        tooltipProps={{ labelFormatter: clock }}
      />
    </Paper>
  );
}
