/** The widgets that are code editors: a node's source or query, and YAML for a shape with no widget of its own. */

import { Box, Button, Input, Modal, SimpleGrid } from "@mantine/core";
import { Maximize2 } from "lucide-react";
import { use, useState } from "react";
import { CodeEditor } from "../code/CodeEditor";
import { defineWords } from "../text/words";
import { readYaml, writeYaml } from "../text/yaml";
import { Additions, type FieldProps, Form, Frame, ProblemLines, Tool, usePlaceholder } from "./parts";
import { isInCode } from "./problems";
import { SQL_MEDIA_TYPE } from "./schema";
import { useTyped } from "./useTyped";

const useWords = defineWords({
  enlarge: ["Enlarge the editor", "Ampliar o editor"],
  close: ["Close", "Fechar"],
  example: ["Start from the example", "Começar pelo exemplo"],
  broken: ["This is not YAML, so the last valid value is kept", "Isto não é YAML; o último valor válido foi mantido"],
});

export function SourceField(field: FieldProps) {
  const t = useWords();
  const { name, schema, value, onChange, problems } = field;
  const { readOnly, language } = use(Form);
  const [large, setLarge] = useState(false);
  const { results } = use(Additions);
  const isQuery = schema.contentMediaType === SQL_MEDIA_TYPE;
  const example = schema.examples?.[0];
  const editor = {
    value: String(value ?? ""),
    onChange: readOnly ? undefined : (text: string) => onChange(text || undefined),
    language: isQuery ? "sql" : language,
    label: name,
    // A mistake of the whole text is marked where that begins.
    marks: problems.filter(isInCode).map(({ line, message }) => ({ line: line ?? 1, message })),
  };
  const tools = (
    <>
      {!value && !readOnly && typeof example === "string" && (
        <Button size="compact-xs" variant="light" onClick={() => onChange(example)}>
          {t.example}
        </Button>
      )}
      <Tool label={t.enlarge} icon={Maximize2} onClick={() => setLarge(true)} />
    </>
  );
  return (
    <Frame field={field} tools={tools}>
      <CodeEditor
        {...editor}
        minHeight={!isQuery ? "180px" : field.required && !field.bare ? "96px" : "56px"}
        maxHeight="340px"
      />
      <Modal
        opened={large}
        onClose={() => setLarge(false)}
        title={name}
        size={results ? "min(1600px, 94vw)" : "min(1200px, 92vw)"}
        closeButtonProps={{ "aria-label": t.close }}
      >
        <SimpleGrid cols={results ? 2 : 1}>
          <CodeEditor {...editor} height="68vh" />
          {results && <Box h="68vh">{results}</Box>}
        </SimpleGrid>
        <Input.Error mt="xs" mih={20}>
          <ProblemLines problems={problems} description={schema.description} />
        </Input.Error>
      </Modal>
    </Frame>
  );
}

export function YamlField(field: FieldProps) {
  const t = useWords();
  const { name, schema, value, onChange, problems } = field;
  const read = () => ({ text: value === undefined ? "" : writeYaml(value).replace(/\n$/, ""), fault: "" });
  const [{ text, fault }, type] = useTyped(value, read, onChange);

  function change(text: string) {
    try {
      type({ text, fault: "" }, readYaml(text));
    } catch (error) {
      type({ text, fault: (error as Error).message.replace(/:\n.*/s, "") }, value);
    }
  }
  return (
    <Frame field={{ ...field, problems: fault ? [{ message: t.broken, hint: fault }] : problems }}>
      <CodeEditor
        value={text}
        onChange={use(Form).readOnly ? undefined : change}
        language="yaml"
        label={name}
        placeholder={usePlaceholder(schema) ?? "YAML"}
        maxHeight="240px"
        bare
      />
    </Frame>
  );
}
