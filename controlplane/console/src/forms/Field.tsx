/** One setting: picks the widget from its schema and its value, and lets the user choose among a union's. */

import { SegmentedControl, Select } from "@mantine/core";
import { use, useRef, useState } from "react";
import { defineWords } from "../text/words";
import { GroupField, memberNames } from "./GroupField";
import { type FieldProps, Form, Frame, framing, useClearButton, usePlaceholder } from "./parts";
import { ofAlternative } from "./problems";
import { RowsField } from "./RowsField";
import { NumberField, TextField } from "./scalars";
import { asText, fit, type Kind, optionsOf, resolve, type Shape, SQL_MEDIA_TYPE } from "./schema";
import { SourceField, YamlField } from "./written";

const useWords = defineWords({
  text: ["Text", "Texto"],
  number: ["Number", "Número"],
  list: ["List", "Lista"],
  map: ["Map", "Mapa"],
  group: ["Fields", "Campos"],
  yaml: ["YAML", "YAML"],
  formOf: [(name: string) => `Form of ${name}`, (name: string) => `Formato de ${name}`],
});

/** Used in place of a shape's index, for a value that fits none. */
const NO_SHAPE = -1;

export function Field(given: FieldProps) {
  const t = useWords();
  const { root, readOnly } = use(Form);
  const schema = resolve(given.schema, root);
  const { literals, shapes } = optionsOf(schema, root);
  const { name } = given;
  const value = literals.includes(null) ? given.value : (given.value ?? undefined);
  const placeholder = usePlaceholder(schema);
  const clearButton = useClearButton(name);
  // The shape in use stays while its value is cleared or half typed.
  const [held, hold] = useState<number>();
  // What each shape held when another was chosen, so that looking at one loses nothing.
  const left = useRef(new Map<number | undefined, unknown>());
  // A choice that is not on offer is shown in the select, where it is easiest to replace.
  const chosen = literals.includes(value) || (shapes.length === 0 && typeof value === "string");
  // A new row is there to be typed in, so it begins in its first shape.
  const at = chosen ? undefined : shapeFor(value, shapes, held, literals.length > 0 && !given.bare);
  const shape = at === undefined ? undefined : shapes[at];

  const united = literals.length + shapes.length > 1 && shapes.length > 0;
  const members = Array.isArray(value) ? Object.keys(value) : memberNames({ schema: shape?.schema ?? {}, value });
  const field: FieldProps = {
    ...given,
    schema: { ...shape?.schema, ...schema, type: shape?.schema.type },
    value,
    plain: given.plain || schema["x-plain"],
    problems: united ? ofAlternative(given.problems, shape?.schema.title, members) : given.problems,
    onChange(next) {
      hold(at);
      given.onChange(next);
    },
  };
  if (at === NO_SHAPE) return <YamlField {...field} />;
  if (shape && !united) return <Widget kind={shape.kind} field={field} />;

  const label = ({ kind, schema: { title } }: Shape) =>
    (shapes.filter((each) => each.kind === kind).length > 1 && title) || t[kind];
  const forms = shapes.map((each, index) => ({ value: String(index), label: label(each) }));
  const inner = shape && {
    ...field,
    // A default or an example may be of another of the union's shapes.
    schema: {
      ...field.schema,
      default: fit(shape, schema.default) ? schema.default : undefined,
      examples: schema.examples?.filter((each) => fit(shape, each)),
    },
    bare: true,
  };
  const widget = shape && inner && <Widget key={at} kind={shape.kind} field={inner} />;

  if (literals.length === 0) {
    const choose = (index: string) => {
      left.current.set(at, value);
      hold(Number(index));
      given.onChange(left.current.get(Number(index)));
    };
    const switcher = (
      <SegmentedControl
        size="xs"
        p={2}
        styles={{ label: { padding: "0 8px", fontSize: 11 } }}
        aria-label={t.formOf(name)}
        data={forms}
        value={String(at)}
        onChange={choose}
      />
    );
    return (
      <Frame field={{ ...field, problems: [] }} tools={!readOnly && switcher}>
        {widget}
      </Frame>
    );
  }

  function select(option: string | null) {
    const index = option === null || option.startsWith("=") ? undefined : Number(option);
    left.current.set(at, value);
    hold(index);
    if (index === undefined) given.onChange(option === null ? undefined : JSON.parse(option.slice(1)));
    else given.onChange(left.current.get(index) ?? (shapes[index]?.kind === "group" ? {} : undefined));
  }
  const literal = (each: unknown) => `=${JSON.stringify(each)}`;
  return (
    <div>
      <Select
        {...framing(widget ? { ...field, problems: [] } : field)}
        data={[
          ...[...new Set(chosen ? [...literals, value] : literals)].map((each) => ({
            value: literal(each),
            label: asText(each),
          })),
          ...forms.map((each) => ({ ...each, label: `${each.label}…` })),
        ]}
        value={shape ? String(at) : value === undefined ? null : literal(value)}
        onChange={select}
        placeholder={placeholder}
        readOnly={readOnly}
        allowDeselect={false}
        clearable
        clearButtonProps={clearButton}
        mb={widget ? 6 : 0}
      />
      {widget}
    </div>
  );
}

/** The index of the shape to show, or nothing where the user has yet to choose. */
function shapeFor(value: unknown, shapes: Shape[], held: number | undefined, choices: boolean): number | undefined {
  const kept = held === undefined ? undefined : shapes[held];
  if (value === undefined) return kept ? held : choices ? undefined : 0;
  if (held === NO_SHAPE || (kept && fit(kept, value))) return held;
  const fits = shapes.map((each) => fit(each, value));
  return fits.some(Boolean) ? fits.indexOf(Math.max(...fits)) : NO_SHAPE;
}

function Widget({ kind, field }: { kind: Kind; field: FieldProps }) {
  switch (kind) {
    case "text": {
      const written = field.name === "source" || field.schema.contentMediaType === SQL_MEDIA_TYPE;
      const code = written && !field.schema["x-secret"] && typeof field.value !== "object";
      return code ? <SourceField {...field} /> : <TextField {...field} />;
    }
    case "number":
      return <NumberField {...field} />;
    case "list":
    case "map":
      return <RowsField {...field} named={kind === "map"} />;
    case "group":
      return <GroupField {...field} />;
    case "yaml":
      return <YamlField {...field} />;
  }
}
