import { Box, Button, Group, TextInput } from "@mantine/core";
import { Plus, X } from "lucide-react";
import { use, useRef } from "react";
import { defineWords } from "../text/words";
import { Field } from "./Field";
import classes from "./forms.module.css";
import { Additions, type FieldProps, Form, Frame, focusSoon, Tool } from "./parts";
import { outside, under } from "./problems";
import { member, resolve, type Schema, SQL_MEDIA_TYPE, valuesOf } from "./schema";
import { useTyped } from "./useTyped";

const useWords = defineWords({
  add: ["Add", "Adicionar"],
  addTo: [(name: string) => `Add to ${name}`, (name: string) => `Adicionar a ${name}`],
  remove: [(name: string) => `Remove ${name}`, (name: string) => `Remover ${name}`],
  name: ["name", "nome"],
  nameOf: [(row: string) => `Name of ${row}`, (row: string) => `Nome de ${row}`],
  repeated: ["Already used above, so this row is left out", "Já usado acima; esta linha fica de fora"],
  nameless: ["Without a name, this row is left out", "Sem um nome, esta linha fica de fora"],
  none: ["None", "Nenhum"],
});

type Row = { id: number; key: string; value: unknown };
let lastId = 0;

/** A list, or with `named` a map. A row that is not filled in yet stays out of the value. */
export function RowsField({ named, ...field }: FieldProps & { named: boolean }) {
  const t = useWords();
  const { name, schema, value, onChange, problems, plain } = field;
  const { root, readOnly } = use(Form);
  const { before } = use(Additions);
  const list = useRef<HTMLDivElement>(null);
  const read = () => Object.entries(value ?? {}).map(([key, each]): Row => ({ id: ++lastId, key, value: each }));
  const [rows, type] = useTyped(value, read, onChange);

  /** The rows that count, each with its key in the value. */
  function filled(all: Row[]): Map<string, Row> {
    const kept = new Map<string, Row>();
    for (const row of all) {
      const key = named ? row.key : String(kept.size);
      if (key && row.value !== undefined && !kept.has(key)) kept.set(key, row);
    }
    return kept;
  }
  function change(all: Row[]) {
    const entries = [...filled(all)].map(([key, row]) => [key, row.value] as const);
    const next = named ? Object.fromEntries(entries) : entries.map(([, each]) => each);
    type(all, entries.length ? next : undefined);
  }
  function add() {
    change([...rows, { id: ++lastId, key: "", value: undefined }]);
    focusSoon(() => list.current?.previousElementSibling);
  }

  const kept = filled(rows);
  const keys = new Map([...kept].map(([key, row]) => [row, key]));
  const [exampleKey, example] = Object.entries(schema.examples?.[0] ?? {})[0] ?? [];
  const item: Schema = { examples: [example], ...(named ? valuesOf(schema) : schema.items) };
  if (schema["x-secret"]) item["x-secret"] = true;
  const { properties, contentMediaType } = resolve(item, root);
  // A value of several lines goes under its name, where it has the whole width.
  const tall = named && Boolean(properties || contentMediaType === SQL_MEDIA_TYPE);

  return (
    <Frame field={{ ...field, problems: outside(problems, [...kept.keys()]) }}>
      {member(before, name)}
      {rows.map((row, at) => {
        const label = `${name} ${at + 1}`;
        const key = keys.get(row);
        const edit = (part: Partial<Row>) => change(rows.with(at, { ...row, ...part }));
        return (
          <Group key={row.id} gap={4} wrap={tall ? "wrap" : "nowrap"} align="start">
            {named && (
              <TextInput
                w="38%"
                aria-label={t.nameOf(label)}
                value={row.key}
                onChange={(event) => edit({ key: event.currentTarget.value })}
                placeholder={exampleKey ?? t.name}
                error={key === undefined && row.value !== undefined && (row.key ? t.repeated : t.nameless)}
                readOnly={readOnly}
                spellCheck={false}
              />
            )}
            <Box flex={tall ? "100%" : 1} miw={0} className={tall ? classes.tall : undefined}>
              <Field
                name={label}
                schema={item}
                value={row.value}
                onChange={(each) => edit({ value: each })}
                problems={key === undefined ? [] : under(problems, key)}
                plain={plain}
                required
                bare
              />
            </Box>
            {!readOnly && (
              <Box mt={5}>
                <Tool label={t.remove(label)} icon={X} onClick={() => change(rows.toSpliced(at, 1))} />
              </Box>
            )}
          </Group>
        );
      })}
      <Box ref={list} fz="xs" c="dimmed">
        {readOnly ? (
          rows.length === 0 && t.none
        ) : (
          <Button
            size="compact-xs"
            variant="default"
            aria-label={t.addTo(name)}
            leftSection={<Plus size={12} aria-hidden />}
            onClick={add}
          >
            {t.add}
          </Button>
        )}
      </Box>
    </Frame>
  );
}
