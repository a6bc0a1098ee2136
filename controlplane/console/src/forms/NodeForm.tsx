import { Alert, Code, Divider, Stack } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { PackagePlus } from "lucide-react";
import { client, everyItem, type Schemas } from "../api/client";
import type { CodeLanguage } from "../code/CodeEditor";
import { kindOf } from "../graph/nodeTypes";
import { Loaded } from "../parts/states";
import { defineWords } from "../text/words";
import { ConnectionCheck } from "./ConnectionCheck";
import { outside, type Problem, under } from "./problems";
import { SchemaForm } from "./SchemaForm";
import { type Mapping, member, type Schema, withKey } from "./schema";

const useWords = defineWords({
  settings: ["Settings", "Configurações"],
  running: ["How it runs", "Execução"],
  install: ["Before it can be published, install", "Antes de publicar, instale"],
});

type Node = { id: number; type: string };

type Props<N extends Node> = {
  pipeline: string;
  /** The whole draft as it is on the screen, `node` included. */
  document: object;
  node: N;
  onChange: (node: N) => void;
  /** The draft's problems. Those of other nodes are ignored. */
  problems?: Problem[];
  readOnly?: boolean;
};

/** The keys that have their own place in the form, or that the editor sets around it. */
const PLACED = ["id", "type", "position", "label", "from", "config"];
/** Offered only if they are set, since they do nothing for that kind. */
const IDLE = { input: ["start", "verify"], transform: ["verify"], output: ["topic"] };
const LANGUAGES: Record<string, CodeLanguage> = { go: "go", python: "python", faust: "python" };

async function loadSchemas() {
  const [types, own] = await Promise.all([
    everyItem((query) => client.GET("/api/v1/node-types", { params: { query } })),
    client.GET("/api/v1/node-schema"),
  ]);
  return { types, own: own.data as Schema };
}

export function NodeForm<N extends Node>(props: Props<N>) {
  const { id, type } = props.node;
  const schemas = useQuery({ queryKey: ["node-form"], queryFn: loadSchemas, staleTime: 60_000 });
  return (
    <Loaded query={schemas}>
      {({ types, own }) => (
        <Sections key={`${id} ${type}`} {...props} own={own} info={types.find((each) => each.type === type)} />
      )}
    </Loaded>
  );
}

function Sections<N extends Node>(props: Props<N> & { own: Schema; info?: Schemas["NodeTypeInfo"] }) {
  const t = useWords();
  const { pipeline, document, own, info, readOnly } = props;
  const node: N & Mapping = props.node;
  const problems = (props.problems ?? []).filter((each) => (each.node ?? node.id) === node.id);
  const kind = kindOf(node.type);
  const set = (key: string, value: unknown) => props.onChange(withKey(node, key, value));

  /** The form's props for those of the node's own keys that pass `has`. */
  function part(has: (key: string) => boolean) {
    const only = <T,>(all: Record<string, T>) => Object.fromEntries(Object.entries(all).filter(([key]) => has(key)));
    return {
      schema: { ...own, properties: only(own.properties ?? {}) },
      value: only(node),
      onChange: (next: Mapping) => {
        const kept = Object.entries({ ...node, ...next }).filter(([key]) => !has(key) || Object.hasOwn(next, key));
        props.onChange(Object.fromEntries(kept) as N);
      },
      readOnly,
      plain: true,
    };
  }
  const idle = (kind ? IDLE[kind] : []).filter((key) => !(key in node));
  const running = part((key) => !PLACED.includes(key) && !idle.includes(key));
  const runningKeys = Object.keys({ ...running.schema.properties, ...running.value });
  const elsewhere = outside(problems, runningKeys);

  return (
    <Stack gap="sm">
      {info?.install && (
        <Alert color="yellow" p="xs" icon={<PackagePlus size={16} aria-hidden />}>
          {t.install} <Code>{info.install}</Code>
        </Alert>
      )}
      <SchemaForm {...part((key) => key === "label")} problems={outside(elsewhere, ["config"])} />
      <Divider label={t.settings} labelPosition="left" />
      <SchemaForm
        schema={info?.schema ?? {}}
        value={node.config}
        onChange={(config) => set("config", Object.keys(config).length ? config : undefined)}
        problems={under(problems, "config")}
        readOnly={readOnly}
        language={member(LANGUAGES, node.type.split(".").at(-1) ?? "")}
      />
      {!readOnly && info && kind !== "transform" && (
        <ConnectionCheck pipeline={pipeline} document={document} node={node} />
      )}
      <Divider label={t.running} labelPosition="left" />
      <SchemaForm {...running} problems={problems.filter((each) => !elsewhere.includes(each))} fold />
    </Stack>
  );
}
