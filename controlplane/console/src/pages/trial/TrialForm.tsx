import {
  Autocomplete,
  Button,
  Group,
  Input,
  NumberInput,
  Paper,
  SegmentedControl,
  Stack,
  TagsInput,
} from "@mantine/core";
import { Play } from "lucide-react";
import { type FormEvent, useState } from "react";
import type { Schemas } from "../../api/client";
import { defineWords } from "../../text/words";
import { PastedField } from "./PastedField";
import { MAX_MESSAGES, readPasted } from "./pasted";

const useWords = defineWords({
  messages: ["Messages", "Mensagens"],
  recent: ["Recent", "Recentes"],
  dead: ["Dead letters", "Rejeitadas"],
  pasted: ["Pasted", "Coladas"],
  limit: ["How many", "Quantas"],
  topic: ["Topic", "Tópico"],
  anyTopic: ["Automatic", "Automático"],
  ignore: ["Leave out of the comparison", "Ignorar na comparação"],
  example: ["e.g. value.updated_at", "ex.: value.updated_at"],
  run: ["Try the draft", "Testar o rascunho"],
});

const SOURCES = ["recent", "dead", "pasted"] as const;

type Props = { topics: string[]; running: boolean; onRun: (request: Schemas["TrialRequest"]) => void };

export function TrialForm({ topics, running, onRun }: Props) {
  const t = useWords();
  const [source, setSource] = useState<(typeof SOURCES)[number]>("recent");
  const [limit, setLimit] = useState<number | string>(100);
  const [topic, setTopic] = useState("");
  const [ignore, setIgnore] = useState<string[]>([]);
  const [text, setText] = useState("");
  const [fault, setFault] = useState<{ fault: string; line?: number }>();

  function run(event: FormEvent) {
    event.preventDefault();
    const shared = { topic: topic.trim() || undefined, ignore };
    if (source !== "pasted") {
      return onRun({ ...shared, dead_letters: source === "dead", limit: Number(limit) || undefined });
    }
    const pasted = readPasted(text);
    if ("fault" in pasted) setFault(pasted);
    else onRun({ ...shared, messages: pasted.values.map((value) => ({ value })) });
  }

  return (
    <Paper component="form" p="md" onSubmit={run}>
      <Stack gap="sm">
        <Group align="end" gap="sm">
          <Input.Wrapper label={t.messages} labelElement="div">
            <SegmentedControl
              display="flex"
              aria-label={t.messages}
              data={SOURCES.map((value) => ({ value, label: t[value] }))}
              value={source}
              onChange={(chosen) => setSource(chosen as typeof source)}
            />
          </Input.Wrapper>
          {source !== "pasted" && (
            <NumberInput
              w={90}
              label={t.limit}
              value={limit}
              onChange={setLimit}
              placeholder="100"
              min={1}
              max={MAX_MESSAGES}
              allowDecimal={false}
              allowNegative={false}
              hideControls
            />
          )}
          <Autocomplete
            w={130}
            label={t.topic}
            placeholder={t.anyTopic}
            data={topics}
            value={topic}
            onChange={setTopic}
          />
          <TagsInput flex={1} miw={200} label={t.ignore} placeholder={t.example} value={ignore} onChange={setIgnore} />
          <Button type="submit" loading={running} leftSection={<Play size={16} aria-hidden />}>
            {t.run}
          </Button>
        </Group>
        {source === "pasted" && (
          <PastedField
            value={text}
            onChange={(next) => {
              setText(next);
              setFault(undefined);
            }}
            fault={fault}
          />
        )}
      </Stack>
    </Paper>
  );
}
