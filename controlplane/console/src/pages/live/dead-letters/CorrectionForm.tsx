/** Edits a dead letter's message as text. Only what was changed is sent, so the rest keeps its exact bytes. */

import { Alert, Button, Checkbox, CloseButton, Group, Stack, Text, Textarea, TextInput } from "@mantine/core";
import { useListState } from "@mantine/hooks";
import { Plus } from "lucide-react";
import { useState } from "react";
import { ApiError, api, type Schemas } from "../../../api/client";
import { MessageView } from "../../../parts/MessageView";
import { errorText } from "../../../parts/states";
import { defineWords } from "../../../text/words";
import { LETTERS, refreshLetters } from "./actions";
import type { Letter } from "./states";

const useWords = defineWords({
  key: ["Key", "Chave"],
  value: ["Value", "Valor"],
  keyNull: ["Null key", "Chave nula"],
  valueNull: ["Null value", "Valor nulo"],
  binary: ["It is binary, and is edited as base64.", "É binário, e por isso é editado em base64."],
  returns: [
    "If you edit it, its carriage returns become plain line breaks.",
    "Se você o editar, os retornos de carro (CR) viram quebras de linha simples.",
  ],
  headers: ["Headers", "Cabeçalhos"],
  headerName: [(row: number) => `Name of header ${row}`, (row: number) => `Nome do cabeçalho ${row}`],
  headerText: [(row: number) => `Content of header ${row}`, (row: number) => `Conteúdo do cabeçalho ${row}`],
  remove: [(row: number) => `Remove header ${row}`, (row: number) => `Remover o cabeçalho ${row}`],
  add: ["Add a header", "Adicionar cabeçalho"],
  stays: ["It stays a dead letter until you redrive it.", "Ela continua na lista até ser reprocessada."],
  changed: [
    "This dead letter has changed since you opened it, so nothing was saved. Compare it, below, with your edit.",
    "Esta mensagem mudou depois que você a abriu, por isso nada foi salvo. Compare-a, abaixo, com a sua edição.",
  ],
  replace: ["Save over this version", "Salvar sobre esta versão"],
  save: ["Save the correction", "Salvar a correção"],
  cancel: ["Cancel", "Cancelar"],
});

const MONO = { input: { fontFamily: "var(--mantine-font-family-monospace)" } };
const PARTS = ["key", "value"] as const;

type Header = { row: string; name: string; text: string | null; kept?: boolean; binary?: boolean };
type Props = { path: { name: string; id: number }; letter: Letter; onDone: (letter: Letter) => void };

export function CorrectionForm({ path, letter, onDone }: Props) {
  const t = useWords();
  const original = { key: letter.key_base64 ?? letter.key, value: letter.value_base64 ?? letter.value };
  const [parts, setParts] = useState(original);
  const binary = new Map(Object.entries(letter.headers_base64 ?? {}));
  const before = new Map(Object.entries(letter.headers).map(([name, text]) => [name, binary.get(name) ?? text]));
  const [headers, edit] = useListState<Header>(
    Array.from(before, ([name, text]) => ({ row: `kept ${name}`, name, text, kept: true, binary: binary.has(name) })),
  );
  /** The dead letter as a colleague left it, once a save has been refused for that. */
  const [theirs, setTheirs] = useState<Letter>();
  const where = { ...path, letter: letter.id };
  const reread = api.useMutation("get", `${LETTERS}/{letter}`, { onSuccess: setTheirs });
  const isStale = (error: unknown) => error instanceof ApiError && error.status === 412;
  const correct = api.useMutation("patch", `${LETTERS}/{letter}`, {
    onSuccess: onDone,
    onError: (error) => isStale(error) && reread.mutate({ params: { path: where } }),
    onSettled: refreshLetters,
  });
  const failure = reread.error ?? (isStale(correct.error) ? null : correct.error);

  const edited = PARTS.filter((part) => parts[part] !== original[part]);
  const set = headers.filter(({ name, text }) => (name || text) && before.get(name) !== text);
  const removed = [...before.keys()].filter((name) => !headers.some((header) => header.name === name));
  const pairs = (binary: boolean) =>
    set.filter((each) => Boolean(each.binary) === binary).map(({ name, text }) => [name, text]);
  const body: Schemas["Correction"] = {
    ...Object.fromEntries(
      edited.map((part) => [letter[`${part}_base64`] && parts[part] !== null ? `${part}_base64` : part, parts[part]]),
    ),
    headers: Object.fromEntries([...removed.map((name) => [name, null]), ...pairs(false)]),
    headers_base64: Object.fromEntries(pairs(true)),
  };

  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        correct.mutate({ params: { path: where, header: { "if-match": (theirs ?? letter).etag } }, body });
      }}
    >
      <Stack gap="sm">
        {PARTS.map((part) => (
          <Stack key={part} gap={6}>
            <Textarea
              label={t[part]}
              description={letter[`${part}_base64`] ? t.binary : letter[part]?.includes("\r") && t.returns}
              autosize
              autoFocus={part === "value"}
              minRows={part === "value" ? 4 : 1}
              maxRows={14}
              spellCheck={false}
              styles={MONO}
              disabled={parts[part] === null}
              value={parts[part] ?? ""}
              onChange={(event) => setParts({ ...parts, [part]: event.currentTarget.value })}
            />
            <Checkbox
              size="xs"
              label={t[`${part}Null`]}
              checked={parts[part] === null}
              onChange={() => setParts({ ...parts, [part]: parts[part] === null ? (original[part] ?? "") : null })}
            />
          </Stack>
        ))}
        <Stack gap={6} role="group" aria-label={t.headers}>
          <Text size="sm" fw={500}>
            {t.headers}
          </Text>
          {headers.map((header, index) => (
            <Group key={header.row} gap={6} wrap="nowrap">
              <TextInput
                size="xs"
                w="35%"
                aria-label={t.headerName(index + 1)}
                styles={MONO}
                readOnly={header.kept}
                variant={header.kept ? "filled" : "default"}
                value={header.name}
                onChange={(event) => edit.setItemProp(index, "name", event.currentTarget.value)}
              />
              <TextInput
                size="xs"
                flex={1}
                aria-label={t.headerText(index + 1)}
                title={header.binary ? t.binary : undefined}
                styles={MONO}
                value={header.text ?? ""}
                onChange={(event) => edit.setItemProp(index, "text", event.currentTarget.value)}
              />
              <CloseButton aria-label={t.remove(index + 1)} onClick={() => edit.remove(index)} />
            </Group>
          ))}
          <Button
            variant="subtle"
            size="compact-xs"
            mr="auto"
            leftSection={<Plus size={14} aria-hidden />}
            onClick={() => edit.append({ row: String(performance.now()), name: "", text: "" })}
          >
            {t.add}
          </Button>
        </Stack>
        {theirs && (
          <>
            <Alert color="yellow">{t.changed}</Alert>
            <MessageView message={theirs} />
          </>
        )}
        {failure && <Alert color="red">{errorText(failure)}</Alert>}
        <Group gap="xs">
          <Text size="xs" c="dimmed" mr="auto">
            {t.stays}
          </Text>
          <Button variant="default" onClick={() => onDone(theirs ?? letter)}>
            {t.cancel}
          </Button>
          <Button type="submit" loading={correct.isPending} disabled={!(edited.length || set.length || removed.length)}>
            {theirs ? t.replace : t.save}
          </Button>
        </Group>
      </Stack>
    </form>
  );
}
