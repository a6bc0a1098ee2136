/** What a node's card and its panel both show. */

import { ActionIcon, Box, CopyButton, Group, Progress, Text, Tooltip } from "@mantine/core";
import { Check, Copy } from "lucide-react";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";
import type { Node } from "./health";

const useWords = defineWords({
  copy: ["Copy the endpoint", "Copiar o endpoint"],
  copied: ["Copied", "Copiado"],
  reloading: ["Reloading", "Recarregando"],
  reloaded: ["Reloaded", "Recarregado"],
  of: ["of", "de"],
  retained: ["WAL held at the source", "WAL retido na origem"],
  swap: ["The table shows its old rows until the end.", "A tabela mostra as linhas antigas até o fim."],
});

export function Endpoint({ url, short }: { url: string; short?: boolean }) {
  const t = useWords();
  return (
    <Group gap={4} wrap="nowrap" justify="space-between" pl={8} pr={2} h={26} bdrs="sm" bg="var(--duto-page)">
      <Text size="xs" ff="monospace" truncate title={url} style={{ userSelect: "all" }}>
        {short ? url.replace(/^http:\/\/|\/$/g, "") : url}
      </Text>
      <CopyButton value={url}>
        {({ copied, copy }) => (
          <Tooltip label={copied ? t.copied : t.copy}>
            <ActionIcon
              size="sm"
              variant="subtle"
              color="gray"
              className="nokey"
              aria-label={t.copy}
              onClick={(event) => {
                event.stopPropagation();
                copy();
              }}
            >
              {copied ? <Check size={14} aria-hidden /> : <Copy size={14} aria-hidden />}
            </ActionIcon>
          </Tooltip>
        )}
      </CopyButton>
    </Group>
  );
}

export function RetainedLog({ bytes }: { bytes: number }) {
  const t = useWords();
  return (
    <Text size="xs" c="dimmed" style={{ whiteSpace: "nowrap" }}>
      {t.retained}{" "}
      <Text span inherit fw={600} c="var(--mantine-color-text)">
        {useFormat().bytes(bytes)}
      </Text>
    </Text>
  );
}

export function replaying({ replay }: Node) {
  return Boolean(replay && !replay.finished);
}

export function ReplayBar({ node: { replay }, short }: { node: Node; short?: boolean }) {
  const t = useWords();
  const format = useFormat();
  if (!replay) return null;
  const write = short ? format.compact : format.number;
  return (
    <Box>
      <Group justify="space-between" wrap="nowrap" gap="xs">
        <Text size="xs" c="dimmed">
          {replay.finished ? t.reloaded : t.reloading}
          {!short && ` (v${replay.version})`}
          {!short && replay.swap_pending && `. ${t.swap}`}
        </Text>
        <Text size="xs" fw={600} style={{ whiteSpace: "nowrap" }}>
          {write(replay.done)} {t.of} {replay.exact === false && "≤ "}
          {write(replay.total)}
        </Text>
      </Group>
      {!replay.finished && (
        <Progress
          mt={4}
          size="sm"
          aria-label={t.reloading}
          value={replay.total ? (100 * replay.done) / replay.total : 100}
        />
      )}
    </Box>
  );
}
