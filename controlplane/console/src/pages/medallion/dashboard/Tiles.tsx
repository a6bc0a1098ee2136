/** A dashboard, drawn from its tiles alone. */

import { ActionIcon, Box, Group, Paper, Stack, Table, Text, Title, Tooltip } from "@mantine/core";
import { useDisclosure } from "@mantine/hooks";
import { ChartColumn, Table2 } from "lucide-react";
import { useFormat } from "../../../text/format";
import { defineWords, useLanguage } from "../../../text/words";
import { DriftBadge, StaleBadge } from "../marks";
import { Chart } from "./Chart";
import { isNumeric, type Tile, writerOf } from "./figures";
import classes from "./Tiles.module.css";

const useWords = defineWords({
  table: ["Show as a table", "Ver como tabela"],
  chart: ["Show as a chart", "Ver como gráfico"],
  empty: ["No data", "Sem dados"],
  someRows: [
    (shown: string, all: string) => `${shown} of ${all} rows`,
    (shown: string, all: string) => `${shown} de ${all} linhas`,
  ],
  someColumns: ["Some columns are left out", "Algumas colunas foram omitidas"],
});

const MOST_NARROW_COLUMNS = 4;

/** Shows the tiles in order. KPIs that follow one another share a row. */
export function Tiles({ tiles }: { tiles: Tile[] }) {
  const bands: Tile[][] = [];
  for (const tile of tiles) {
    const band = bands.at(-1);
    if (band && (band[0]?.kind === "kpi") === (tile.kind === "kpi")) band.push(tile);
    else bands.push([tile]);
  }
  return (
    <Stack>
      {[...bands.entries()].map(([number, band]) => (
        <div key={number} className={classes.band}>
          {[...band.entries()].map(([place, tile]) => (
            <TileCard key={place} tile={tile} />
          ))}
        </div>
      ))}
    </Stack>
  );
}

function TileCard({ tile }: { tile: Tile }) {
  const t = useWords();
  const format = useFormat();
  const [asTable, { toggle }] = useDisclosure();
  const [x, y] = [tile.x, tile.y].map((name) => tile.columns.find((column) => column.name === name));
  const [kpi, filled] = [tile.kind === "kpi", tile.rows.length > 0 && tile.columns.length > 0];
  const chart = filled && !kpi && tile.kind !== "table" && x && y && isNumeric(y) && <Chart tile={tile} x={x} y={y} />;
  const marks = (tile.stale || tile.drift.severity !== "ok") && (
    <Group gap={4}>
      <StaleBadge stale={tile.stale} />
      <DriftBadge drift={tile.drift} />
    </Group>
  );
  return (
    <Paper
      component="section"
      aria-label={tile.title}
      className={classes.tile}
      data-kind={tile.kind}
      data-wide={(!kpi && tile.columns.length > MOST_NARROW_COLUMNS) || undefined}
    >
      <Group gap="xs" wrap="nowrap" mb={kpi ? 0 : "xs"} mih={kpi ? 0 : 26}>
        <Title order={2} fz="sm" fw={kpi ? 500 : 600} c={kpi ? "dimmed" : undefined} flex={1}>
          {tile.title}
        </Title>
        {tile.truncated && (
          <Text size="xs" c="dimmed">
            {tile.rows.length < tile.total_rows
              ? t.someRows(format.number(tile.rows.length), format.number(tile.total_rows))
              : t.someColumns}
          </Text>
        )}
        {!kpi && marks}
        {chart && (
          <Tooltip label={asTable ? t.chart : t.table}>
            <ActionIcon
              variant="subtle"
              color="gray"
              size={26}
              aria-label={asTable ? t.chart : t.table}
              onClick={toggle}
            >
              {asTable ? <ChartColumn size={16} aria-hidden /> : <Table2 size={16} aria-hidden />}
            </ActionIcon>
          </Tooltip>
        )}
      </Group>
      {!filled && (
        <Text size="sm" c="dimmed" py="xs" maw={kpi ? 240 : undefined}>
          {tile.reason ?? t.empty}
        </Text>
      )}
      {filled && (kpi ? <Figures tile={tile} /> : (!asTable && chart) || <Rows tile={tile} />)}
      {kpi && marks}
    </Paper>
  );
}

function Figures({ tile }: { tile: Tile }) {
  const language = useLanguage();
  const columns = tile.columns.filter((column) => !tile.y || column.name === tile.y);
  return (
    <Group gap="xl" style={{ rowGap: 4 }}>
      {columns.map((column) => (
        <Box key={column.name}>
          <div className={classes.figure}>{writerOf(tile, column, language)(tile.rows[0]?.[column.name])}</div>
          {columns.length > 1 && (
            <Text size="xs" c="dimmed" ff="monospace">
              {column.name}
            </Text>
          )}
        </Box>
      ))}
    </Group>
  );
}

function Rows({ tile }: { tile: Tile }) {
  const language = useLanguage();
  const columns = tile.columns.map((column) => ({
    name: column.name,
    write: writerOf(tile, column, language),
    align: isNumeric(column) ? ("right" as const) : undefined,
  }));
  return (
    <Box className={classes.rows} tabIndex={0}>
      <Table stickyHeader verticalSpacing={6} horizontalSpacing="xs" aria-label={tile.title}>
        <Table.Thead>
          <Table.Tr>
            {columns.map(({ name, align }) => (
              <Table.Th key={name} ta={align} ff="monospace" fz="xs" fw={500} c="dimmed">
                {name}
              </Table.Th>
            ))}
          </Table.Tr>
        </Table.Thead>
        <Table.Tbody>
          {[...tile.rows.entries()].map(([number, row]) => (
            <Table.Tr key={number}>
              {columns.map(({ name, write, align }) => (
                <Table.Td key={name} ta={align}>
                  {write(row[name])}
                </Table.Td>
              ))}
            </Table.Tr>
          ))}
        </Table.Tbody>
      </Table>
    </Box>
  );
}
