import { Stack, Text, ThemeIcon, Tooltip, UnstyledButton } from "@mantine/core";
import { TriangleAlert } from "lucide-react";
import type { Schemas } from "../../api/client";
import { type Schema, SQL_MEDIA_TYPE } from "../../forms/schema";
import { KINDS, kindOf, lookOf, useKindNames } from "../../graph/nodeTypes";
import { defineWords } from "../../text/words";
import classes from "./Editor.module.css";

export const DRAGGED_TYPE = "application/x-duto-node-type";
export type NodeType = Schemas["NodeTypeInfo"];

const useWords = defineWords({
  palette: ["Node types", "Tipos de nó"],
  input: ["Inputs", "Entradas"],
  transform: ["Transforms", "Transformações"],
  output: ["Outputs", "Saídas"],
  add: [
    (name: string, kind: string) => `Add ${name} ${kind}`,
    (name: string, kind: string) => `Adicionar ${kind} ${name}`,
  ],
  install: [
    (extra: string) => `To publish it, install ${extra} on the server.`,
    (extra: string) => `Para publicar, instale ${extra} no servidor.`,
  ],
});

/** A function or a query begins as its type's example. No other setting is written until the user sets it. */
export function starterOf({ schema }: NodeType): { config?: Record<string, string> } {
  const { properties = {} } = schema as Schema;
  const code = Object.entries(properties).flatMap(([name, { examples, contentMediaType }]) => {
    const example = examples?.[0];
    if (typeof example !== "string") return [];
    return contentMediaType === SQL_MEDIA_TYPE || (name === "source" && example.includes("\n"))
      ? [[name, example]]
      : [];
  });
  return code.length ? { config: Object.fromEntries(code) } : {};
}

export function Palette({ types, onAdd }: { types: NodeType[]; onAdd: (type: string) => void }) {
  const t = useWords();
  return (
    <Stack component="section" aria-label={t.palette} className={classes.palette} gap="sm">
      {KINDS.map((kind) => (
        <div key={kind}>
          <Text size="xs" fw={600} c="dimmed" px={6} mb={4}>
            {t[kind]}
          </Text>
          {types
            .filter(({ type }) => kindOf(type) === kind)
            .toSorted((a, b) => lookOf(a.type).name.localeCompare(lookOf(b.type).name))
            .map((each) => (
              <Entry key={each.type} {...each} onAdd={onAdd} />
            ))}
        </div>
      ))}
    </Stack>
  );
}

function Entry({ type, schema, install, onAdd }: NodeType & { onAdd: (type: string) => void }) {
  const t = useWords();
  const kinds = useKindNames();
  const { kind = "transform", name, icon: Icon, colour } = lookOf(type);
  const summary = typeof schema.description === "string" ? schema.description.split("\n\n")[0] : type;
  const hint = [summary?.replaceAll("`", ""), install && t.install(install)].filter(Boolean).join(" ");
  return (
    <Tooltip label={hint} position="right" multiline maw={300} openDelay={600}>
      <UnstyledButton
        className={classes.entry}
        aria-label={t.add(name, kinds[kind])}
        draggable
        onDragStart={(event) => event.dataTransfer.setData(DRAGGED_TYPE, type)}
        onClick={() => onAdd(type)}
      >
        <ThemeIcon variant="light" color={colour} size={24} radius="sm">
          <Icon size={14} aria-hidden />
        </ThemeIcon>
        <Text span size="sm" truncate flex={1}>
          {name}
        </Text>
        {install && <TriangleAlert size={14} color="var(--mantine-color-dimmed)" aria-hidden />}
      </UnstyledButton>
    </Tooltip>
  );
}
