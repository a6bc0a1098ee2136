/** Settings that have names: those of a whole form, or of a nested object. */

import { Box, Button, Group, Stack, Text, Tooltip } from "@mantine/core";
import { Plus, X } from "lucide-react";
import { use, useRef, useState } from "react";
import { Prose } from "../parts/Prose";
import { defineWords } from "../text/words";
import { Field } from "./Field";
import classes from "./forms.module.css";
import { type FieldProps, Form, Frame, focusSoon, Tool } from "./parts";
import { outside, under } from "./problems";
import { isMapping, type Mapping, member, resolve, withKey } from "./schema";

const useWords = defineWords({
  more: ["More settings", "Mais configurações"],
  all: ["Show all", "Mostrar todas"],
  show: [(name: string) => `Show ${name}`, (name: string) => `Mostrar ${name}`],
  add: ["Set up", "Configurar"],
  addTo: [(name: string) => `Set up ${name}`, (name: string) => `Configurar ${name}`],
  remove: [(name: string) => `Remove ${name}`, (name: string) => `Remover ${name}`],
  unset: ["Not set", "Não definido"],
  unknown: ["There is no such setting.", "Esta configuração não existe."],
});

const MANY = 6;

export function memberNames({ schema, value }: Pick<FieldProps, "schema" | "value">): string[] {
  return Object.keys({ ...schema.properties, ...(isMapping(value) && value) });
}

type MembersProps = Omit<FieldProps, "name" | "onChange"> & { onChange: (value: Mapping) => void; fold?: boolean };

/** Required settings come first. Of many, those that are not set wait behind their names. */
export function Members({ schema, value, onChange, problems, plain, fold }: MembersProps) {
  const t = useWords();
  const { root, readOnly } = use(Form);
  const stack = useRef<HTMLDivElement>(null);
  const given = isMapping(value) ? value : {};
  const { properties = {}, required = [], additionalProperties: extra } = schema;
  const names = Object.keys(properties).toSorted((a, b) => +required.includes(b) - +required.includes(a));
  const folds = fold ?? names.length > MANY;
  // A problem of the whole group names the settings that would mend it, as in "type stripe needs a secret".
  const asked = outside(problems, names).flatMap(({ path, message }) => (path ? [] : message.split(/\W+/)));
  const troubled = (name: string) => asked.includes(name) || under(problems, name).length > 0;
  const needed = names.filter(
    (name) => !folds || required.includes(name) || Object.hasOwn(given, name) || troubled(name),
  );
  // A field that has been shown keeps its place, also once it is cleared.
  const [shown, setShown] = useState(needed);
  if (needed.some((name) => !shown.includes(name))) setShown([...new Set([...shown, ...needed])]);
  const folded = names.filter((name) => !shown.includes(name));

  function show(more: string[]) {
    setShown([...shown, ...more]);
    focusSoon(() => stack.current?.children[shown.length]);
  }
  const field = (name: string) => ({
    name,
    value: member(given, name),
    onChange: (next: unknown) => onChange(withKey(given, name, next)),
    problems: under(problems, name),
    plain,
  });
  const other = isMapping(extra) ? extra : extra === false ? { description: t.unknown } : {};

  return (
    <Stack ref={stack} gap="sm">
      {shown.map((name) => (
        <Field key={name} {...field(name)} schema={properties[name] ?? {}} required={required.includes(name)} />
      ))}
      {Object.keys(given)
        .filter((name) => !Object.hasOwn(properties, name))
        .map((name) => (
          <Box key={name} pos="relative">
            <Field {...field(name)} schema={other} />
            {!readOnly && (
              <div className={classes.tools}>
                <Tool label={t.remove(name)} icon={X} onClick={() => field(name).onChange(undefined)} />
              </div>
            )}
          </Box>
        ))}
      {folded.length > 0 && (
        <div>
          <Group justify="space-between" mb={4}>
            <Text size="xs" c="dimmed">
              {t.more}
            </Text>
            <Button size="compact-xs" variant="subtle" onClick={() => show(folded)}>
              {t.all}
            </Button>
          </Group>
          <Group gap={4}>
            {folded.map((name) => {
              const { description = "" } = resolve(properties[name] ?? {}, root);
              return (
                <Tooltip key={name} label={<Prose text={description} />} disabled={!description} multiline maw={320}>
                  <Button
                    size="compact-xs"
                    variant="default"
                    ff="monospace"
                    fw={400}
                    aria-label={t.show(name)}
                    onClick={() => show([name])}
                  >
                    {name}
                  </Button>
                </Tooltip>
              );
            })}
          </Group>
        </div>
      )}
    </Stack>
  );
}

/** An object that has no default and is not required is there only once the user asks for it. */
export function GroupField(field: FieldProps) {
  const t = useWords();
  const { name, schema, value, onChange, problems, plain, required, bare } = field;
  const { readOnly } = use(Form);
  const [emptied, setEmptied] = useState(false);
  const optional = !required && !bare && schema.default == null;

  function change(next: Mapping | undefined) {
    const empty = next !== undefined && Object.keys(next).length === 0;
    setEmptied(empty);
    onChange(empty ? undefined : next);
  }
  if (optional && value == null && !emptied) {
    return (
      <Frame field={field}>
        <Box fz="xs" c="dimmed">
          {readOnly ? (
            t.unset
          ) : (
            <Button
              size="compact-xs"
              variant="default"
              aria-label={t.addTo(name)}
              leftSection={<Plus size={12} aria-hidden />}
              onClick={() => onChange({})}
            >
              {t.add}
            </Button>
          )}
        </Box>
      </Frame>
    );
  }
  return (
    <Frame
      field={{ ...field, problems: outside(problems, memberNames(field)) }}
      tools={optional && !readOnly && <Tool label={t.remove(name)} icon={X} onClick={() => change(undefined)} />}
    >
      <div className={classes.nested}>
        <Members schema={schema} value={value} onChange={change} problems={problems} plain={plain} />
      </div>
    </Frame>
  );
}
