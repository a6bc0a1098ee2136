import { Button, Group, Modal, Select, Stack, Text, Textarea, TextInput } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { LockKeyhole, Plus, Type } from "lucide-react";
import { type FormEvent, use, useState } from "react";
import { client, everyItem, queries } from "../api/client";
import { errorText } from "../parts/states";
import { defineWords } from "../text/words";
import classes from "./forms.module.css";
import { type FieldProps, Form, framing, Tool, useClearButton } from "./parts";
import { secretName } from "./schema";

const useWords = defineWords({
  choose: ["Choose a secret", "Escolha um segredo"],
  none: ["No such secret. Make one with +.", "Nenhum segredo encontrado. Crie um com +."],
  create: ["New secret", "Novo segredo"],
  createFor: [(name: string) => `New secret for ${name}`, (name: string) => `Novo segredo para ${name}`],
  write: [(name: string) => `Write ${name} as text`, (name: string) => `Escrever ${name} como texto`],
  written: ["Written in the draft", "Escrito no rascunho"],
  exposed: [
    "Every editor can read this value, and it is stored unencrypted.",
    "Qualquer editor pode ver este valor, que é guardado sem criptografia.",
  ],
  move: ["Move it to a secret", "Mover para um segredo"],
  name: ["Name", "Nome"],
  rule: [
    "Use up to 100 letters, digits, dots, hyphens and underscores, and begin with a letter or digit.",
    "Use até 100 letras, dígitos, pontos, hifens e sublinhados, começando por letra ou dígito.",
  ],
  taken: ["A secret has this name already. Choose another.", "Já existe um segredo com este nome. Escolha outro."],
  value: ["Value", "Valor"],
  hidden: ["It is stored encrypted, and never shown again.", "Ele é guardado com criptografia e nunca mais é exibido."],
  cancel: ["Cancel", "Cancelar"],
  save: ["Create secret", "Criar segredo"],
});

const NAMES = {
  queryKey: ["get", "/api/v1/secrets", "names"],
  queryFn: async () =>
    (await everyItem((query) => client.GET("/api/v1/secrets", { params: { query } }))).map((each) => each.name),
};

/** Chooses or makes the secret of a setting. `onText` is given where the setting may be in plain text instead. */
export function SecretField({ field, onText }: { field: FieldProps; onText?: () => void }) {
  const t = useWords();
  const { readOnly } = use(Form);
  const names = useQuery(NAMES);
  const [creating, setCreating] = useState<{ value: string }>();
  const chosen = secretName(field.value);
  const written = chosen === undefined && field.value != null && field.value !== "" ? String(field.value) : undefined;
  const frame = framing(field);
  const tools = (
    <Group gap={2} wrap="nowrap">
      <Tool label={t.createFor(field.name)} icon={Plus} onClick={() => setCreating({ value: "" })} />
      {onText && <Tool label={t.write(field.name)} icon={Type} onClick={onText} />}
    </Group>
  );
  return (
    <div>
      <Select
        {...frame}
        error={frame.error || (names.error && errorText(names.error))}
        data={[...new Set([...(names.data ?? []), ...(chosen ? [chosen] : [])])]}
        value={chosen ?? null}
        onChange={(secret) => field.onChange(secret ? { secret } : undefined)}
        placeholder={written ? t.written : t.choose}
        nothingFoundMessage={t.none}
        searchable
        clearable
        allowDeselect={false}
        clearButtonProps={useClearButton(field.name)}
        readOnly={readOnly}
        leftSection={<LockKeyhole size={14} aria-hidden />}
        rightSection={readOnly ? <span /> : tools}
        rightSectionWidth={36 + (onText ? 24 : 0) + (chosen ? 24 : 0)}
        rightSectionPointerEvents="all"
      />
      {written && (
        <Group gap={6} mt={5}>
          <Text size="xs">{t.exposed}</Text>
          {!readOnly && (
            <Button size="compact-xs" variant="light" onClick={() => setCreating({ value: written })}>
              {t.move}
            </Button>
          )}
        </Group>
      )}
      {creating && (
        <NewSecret
          initial={creating.value}
          onClose={() => setCreating(undefined)}
          onMade={(secret) => field.onChange({ secret })}
        />
      )}
    </div>
  );
}

type NewSecretProps = { initial: string; onClose: () => void; onMade: (name: string) => void };

function NewSecret({ initial, onClose, onMade }: NewSecretProps) {
  const t = useWords();
  const [name, setName] = useState("");
  const [value, setValue] = useState(initial);
  const [fault, setFault] = useState<string>();
  const [failure, setFailure] = useState<unknown>();
  const [busy, setBusy] = useState(false);

  async function create(event: FormEvent) {
    event.preventDefault();
    event.stopPropagation();
    if (!/^[A-Za-z0-9][\w.-]{0,99}$/.test(name)) return setFault(t.rule);
    setBusy(true);
    try {
      // The same route replaces a value, which would restart whatever uses it.
      if ((await NAMES.queryFn()).includes(name)) return setFault(t.taken);
      await client.PUT("/api/v1/secrets/{name}", {
        params: { path: { name }, header: { "if-none-match": "*" } },
        body: { value },
      });
      queries.invalidateQueries({ queryKey: ["get", "/api/v1/secrets"] });
      onMade(name);
      onClose();
    } catch (error) {
      setFailure(error);
    } finally {
      setBusy(false);
    }
  }

  return (
    <Modal opened onClose={onClose} title={t.create} closeButtonProps={{ "aria-label": t.cancel }}>
      <form onSubmit={create}>
        <Stack>
          <TextInput
            label={t.name}
            value={name}
            onChange={(event) => {
              setName(event.currentTarget.value);
              setFault(undefined);
            }}
            error={fault}
            required
            autoComplete="off"
            data-autofocus
          />
          <Textarea
            label={t.value}
            description={t.hidden}
            value={value}
            onChange={(event) => setValue(event.currentTarget.value)}
            error={failure ? errorText(failure) : undefined}
            classNames={{ input: classes.masked }}
            required
            rows={3}
            autoComplete="off"
            spellCheck={false}
          />
          <Group justify="end" gap="xs">
            <Button variant="default" onClick={onClose}>
              {t.cancel}
            </Button>
            <Button type="submit" loading={busy}>
              {t.save}
            </Button>
          </Group>
        </Stack>
      </form>
    </Modal>
  );
}
