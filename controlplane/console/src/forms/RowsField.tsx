import { Box, Button, Group, TextInput } from "@mantine/core";
import { useCallbackRef } from "@mantine/hooks";
import { Plus, X } from "lucide-react";
import { memo, use, useRef } from "react";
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
  const onEdit = useCallbackRef((id: number, part?: Partial<Row>) =>
    change(rows.flatMap((row) => (row.id !== id ? [row] : part ? [{ ...row, ...part }] : []))),
  );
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
        const key = keys.get(row);
        const fault = key === undefined && row.value !== undefined && (row.key ? t.repeated : t.nameless);
        const own = key === undefined ? [] : under(problems, key);
        const field = { name: `${name} ${at + 1}`, schema: item, problems: own, plain };
        return <RowFields key={row.id} {...{ row, field, named, tall, fault, exampleKey, onEdit }} />;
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

type RowProps = {
  row: Row;
  field: Omit<FieldProps, "value" | "onChange">;
  named: boolean;
  tall: boolean;
  fault: string | false;
  exampleKey?: string;
  /** It must stay the same function. Without `part`, it removes the row. */
  onEdit: (id: number, part?: Partial<Row>) => void;
};

/** Is drawn again only when it changes, so that a long table of columns does not slow typing elsewhere. */
const RowFields = memo(
  function RowFields({ row, field, named, tall, fault, exampleKey, onEdit }: RowProps) {
    const t = useWords();
    const { readOnly } = use(Form);
    return (
      <Group gap={4} wrap={tall ? "wrap" : "nowrap"} align="start">
        {named && (
          <TextInput
            w="38%"
            aria-label={t.nameOf(field.name)}
            value={row.key}
            onChange={(event) => onEdit(row.id, { key: event.currentTarget.value })}
            placeholder={exampleKey ?? t.name}
            error={fault}
            readOnly={readOnly}
            spellCheck={false}
          />
        )}
        <Box flex={tall ? "100%" : 1} miw={0} className={tall ? classes.tall : undefined}>
          <Field {...field} value={row.value} onChange={(value) => onEdit(row.id, { value })} required bare />
        </Box>
        {!readOnly && (
          <Box mt={5}>
            <Tool label={t.remove(field.name)} icon={X} onClick={() => onEdit(row.id)} />
          </Box>
        )}
      </Group>
    );
  },
  (before, after) => JSON.stringify(before) === JSON.stringify(after),
);
