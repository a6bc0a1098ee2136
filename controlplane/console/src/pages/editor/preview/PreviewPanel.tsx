/** The results of the open SQL Transform, and the choice of the messages that it runs on. */

import { Alert, Autocomplete, Box, Button, Group, Loader, SegmentedControl, Stack, Text, Title } from "@mantine/core";
import { CircleAlert, Play, RefreshCw } from "lucide-react";
import type { ReactNode } from "react";
import { ApiError } from "../../../api/client";
import { Tool } from "../../../forms/parts";
import { defineWords } from "../../../text/words";
import { PastedField } from "../../trial/PastedField";
import { Refusal } from "../../trial/Refusal";
import { readable } from "../../trial/readable";
import { PreviewRows } from "./PreviewRows";
import { type Preview, SOURCES } from "./usePreview";

const useWords = defineWords({
  title: ["Results", "Resultados"],
  messages: ["Messages", "Mensagens"],
  recent: ["Recent", "Recentes"],
  pasted: ["Pasted", "Coladas"],
  topic: ["Topic where the messages enter", "Tópico por onde as mensagens entram"],
  anyTopic: ["Topic: automatic", "Tópico: automático"],
  refresh: ["Take the messages again", "Ler as mensagens de novo"],
  updating: ["Updating", "Atualizando"],
  unlinked: ["Choose what this node reads, to see its results.", "Escolha de onde este nó lê, para ver os resultados."],
  noRecent: ["The topics are empty. Paste some messages instead.", "Os tópicos estão vazios. Cole algumas mensagens."],
  paste: ["Paste messages", "Colar mensagens"],
  held: [
    (nodes: string) => `The messages pass through ${nodes} first. Its own effects do happen, such as a request.`,
    (nodes: string) => `As mensagens passam antes por ${nodes}. Os seus efeitos acontecem, como uma requisição.`,
  ],
  run: [(nodes: string) => `Run ${nodes}`, (nodes: string) => `Executar ${nodes}`],
  unreached: ["No message reaches this node.", "Nenhuma mensagem chega a este nó."],
  lost: [
    (count: number) => `Rejected before this node: ${count}. The first, by`,
    (count: number) => `Rejeitadas antes deste nó: ${count}. A primeira, por`,
  ],
  failed: ["The query could not be run", "Não foi possível executar a consulta"],
});

export function PreviewPanel({ preview }: { preview: Preview }) {
  const t = useWords();
  const { choice, choose, fault, upstream, samples, waiting } = preview;
  const [lost] = samples?.rejections ?? [];
  const topics = readable(upstream);
  const needsTopic = preview.error instanceof ApiError && preview.error.details.code === "no_topic";
  return (
    <Stack component="section" aria-label={t.title} aria-busy={waiting} gap={6} h="100%" miw={0}>
      <Group gap="xs" wrap="nowrap">
        <Title order={3} size="sm">
          {t.title}
        </Title>
        <Group role="status" gap={6} flex={1} miw={0} wrap="nowrap" fz="xs" c="dimmed">
          {waiting && <Loader size={12} color="gray" aria-hidden />}
          {waiting && t.updating}
        </Group>
        {(topics.length > 1 || needsTopic || choice.topic) && (
          <Autocomplete
            size="xs"
            w={140}
            aria-label={t.topic}
            placeholder={t.anyTopic}
            data={topics}
            value={choice.topic}
            onChange={(topic) => choose({ topic })}
          />
        )}
        <SegmentedControl
          size="xs"
          aria-label={t.messages}
          data={SOURCES.map((value) => ({ value, label: t[value] }))}
          value={choice.source}
          onChange={(source) => choose({ source: source as typeof choice.source })}
          style={{ flexShrink: 0 }}
        />
        <Tool label={t.refresh} icon={RefreshCw} onClick={preview.refresh} />
      </Group>
      {choice.source === "pasted" && (
        <PastedField
          value={choice.text}
          onChange={(text) => choose({ text })}
          fault={choice.text.trim() ? fault : undefined}
          height="72px"
        />
      )}
      {samples && lost && (
        <Text size="xs" c="dimmed" lineClamp={2} style={{ flexShrink: 0 }}>
          {t.lost(samples.rejections.length)} n{lost.node}: {lost.error}
        </Text>
      )}
      <Box flex={1} mih={0} style={{ overflowY: "auto" }}>
        <Outcome preview={preview} />
      </Box>
    </Stack>
  );
}

function Outcome({ preview }: { preview: Preview }) {
  const t = useWords();
  const { linked, held, error, samples, results, waiting } = preview;
  if (!linked) return <Hint text={t.unlinked} />;
  if (held) {
    const programs = preview.programs.map(({ id }) => `n${id}`).join(", ");
    return (
      <Hint text={t.held(programs)}>
        <Button size="xs" variant="default" leftSection={<Play size={14} aria-hidden />} onClick={preview.refresh}>
          {t.run(programs)}
        </Button>
      </Hint>
    );
  }
  if (error instanceof ApiError && error.details.code === "no_messages") {
    return (
      <Hint text={t.noRecent}>
        <Button size="xs" variant="default" onClick={() => preview.choose({ source: "pasted" })}>
          {t.paste}
        </Button>
      </Hint>
    );
  }
  if (error) {
    return (
      <Alert color="red" p="xs" title={t.failed} icon={<CircleAlert size={16} aria-hidden />}>
        <Refusal error={error} />
      </Alert>
    );
  }
  if (samples?.items.length === 0) return <Hint text={t.unreached} />;
  return results && <PreviewRows {...results} outdated={waiting} />;
}

function Hint({ text, children }: { text: string; children?: ReactNode }) {
  return (
    <Stack h="100%" align="center" justify="center" gap="xs" px="md">
      <Text size="sm" c="dimmed" ta="center">
        {text}
      </Text>
      {children}
    </Stack>
  );
}
