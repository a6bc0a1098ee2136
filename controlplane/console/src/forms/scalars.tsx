/** The widgets for a text and for a number. */

import { Autocomplete, NumberInput, Textarea } from "@mantine/core";
import { LockKeyhole } from "lucide-react";
import { use, useState } from "react";
import { defineWords } from "../text/words";
import { type FieldProps, Form, framing, Tool, usePlaceholder } from "./parts";
import { SecretField } from "./SecretField";
import { secretName } from "./schema";
import { useTyped } from "./useTyped";

const useWords = defineWords({
  secret: [(name: string) => `Use a secret for ${name}`, (name: string) => `Usar um segredo em ${name}`],
});

export function TextField(field: FieldProps) {
  const t = useWords();
  const { name, schema, value, onChange, plain } = field;
  const { readOnly } = use(Form);
  const placeholder = usePlaceholder(schema);
  const [picking, setPicking] = useState(false);

  if (schema["x-secret"] && !plain) return <SecretField field={field} />;
  if (picking || secretName(value) !== undefined) {
    const pick = (secret: unknown) => {
      setPicking(secret === undefined);
      onChange(secret);
    };
    const write = () => {
      setPicking(false);
      if (secretName(value) !== undefined) onChange(undefined);
    };
    // The text stays in the draft until a secret takes its place.
    const shown = secretName(value) === undefined ? undefined : value;
    return <SecretField field={{ ...field, value: shown, onChange: pick }} onText={write} />;
  }
  const text = String(value ?? "");
  if (schema["x-suggestions"]) {
    return (
      <Autocomplete
        {...framing(field)}
        data={schema["x-suggestions"]}
        // A text that is one of them is about to be replaced, so all stay on offer.
        filter={schema["x-suggestions"].includes(text) ? ({ options }) => options : undefined}
        value={text}
        onChange={(next) => onChange(next || undefined)}
        placeholder={placeholder}
        readOnly={readOnly}
        maxDropdownHeight={300}
        // A form may have hundreds of these.
        comboboxProps={{ keepMounted: false }}
        spellCheck={false}
      />
    );
  }
  // An area of one line, because an input would drop the line breaks of a pasted certificate.
  return (
    <Textarea
      {...framing(field)}
      value={text}
      onChange={(event) => onChange(event.currentTarget.value || undefined)}
      onKeyDown={(event) => event.key === "Enter" && !event.shiftKey && !text.includes("\n") && event.preventDefault()}
      placeholder={value === "" ? '""' : placeholder}
      readOnly={readOnly}
      autosize
      maxRows={8}
      spellCheck={false}
      rightSection={
        !plain && !readOnly && <Tool label={t.secret(name)} icon={LockKeyhole} onClick={() => setPicking(true)} />
      }
    />
  );
}

export function NumberField(field: FieldProps) {
  const { schema, value, onChange } = field;
  const [typed, type] = useTyped<number | string>(value, () => (value as number | undefined) ?? "", onChange);
  return (
    <NumberInput
      {...framing(field)}
      value={typed}
      onChange={(next) => type(next, /\d/.test(String(next)) ? Number(next) : undefined)}
      placeholder={usePlaceholder(schema)}
      allowDecimal={schema.type !== "integer"}
      readOnly={use(Form).readOnly}
      hideControls
    />
  );
}
