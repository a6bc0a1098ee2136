/** The tasks of a project's document, which as a draft may hold anything. */

import { type Document, isMapping } from "../editor/document";
import { LAYERS, type Layer } from "./marks";

export type Task = {
  /** The task's position in the document's `tasks`. */
  index: number;
  layer?: Layer;
  table: string;
  /** The full name, like `silver:vendas`. */
  name: string;
  settings: Document;
};

const KINDS = ["file", "topic", "api", "sftp", "smb", "gcs", "s3"];

/** Converts a name as the server does for a table. */
export function sanitised(name: string) {
  const plain = name.normalize("NFKD").replace(/\p{M}/gu, "").trim().toLowerCase();
  return plain.replace(/[^a-z0-9_]/gu, "_").replace(/^\d/, "col_$&");
}

export function entriesOf(document: Document): unknown[] {
  return Array.isArray(document.tasks) ? document.tasks : [];
}

export function tasksOf(document: Document): Task[] {
  return entriesOf(document).map((entry, index) => {
    const settings = isMapping(entry) ? entry : {};
    const layer = (Object.keys(LAYERS) as Layer[]).find((each) => each in settings);
    const written = layer && settings[layer];
    const table = typeof written === "string" ? sanitised(written) : "";
    return { index, layer, table, name: layer ? `${layer}:${table}` : `tasks.${index}`, settings };
  });
}

/** A Bronze's kind of source, and its path, topic or URL unless that is a secret. */
export function sourceOf({ settings }: Task) {
  const source = isMapping(settings.source) ? settings.source : {};
  const kind = KINDS.find((each) => source[each] != null);
  const given = kind && source[kind];
  const place = isMapping(given) ? (given.path ?? given.url) : given;
  return { kind, place: typeof place === "string" ? place : undefined };
}

/** One reference or several. YAML reads `bronze: vendas`, with its space, as a mapping. */
export function referencesIn(value: unknown): string[] {
  const texts = [value].flat().map((each) => (isMapping(each) ? Object.entries(each)[0]?.join(":") : each));
  return [...new Set(texts.filter((each) => typeof each === "string"))];
}

/** Finds a task by its name or, failing that, the Bronzes that read a file of that name. */
export function resolve(reference: string, tasks: Task[]): Task[] {
  const [, written = "", name = ""] = /^\s*(\w+)\s*:(.*)$/.exec(reference) ?? [];
  const [layer, table] = [written.toLowerCase(), sanitised(name)];
  const named = tasks.filter((task) => task.layer === layer && task.table === table);
  if (named.length || layer !== "bronze") return named;
  return tasks.filter((task) => {
    const { kind, place } = sourceOf(task);
    const file = kind === "topic" || kind === "api" ? undefined : place?.split("/").at(-1);
    return file && [file, file.replace(/\.[^.]*$/, "")].map(sanitised).includes(table);
  });
}

/** Returns the tasks that this one declares, reads `from` or joins. What its SQL reads is known only to the server. */
export function sourcesOf({ settings }: Task, tasks: Task[]): Task[] {
  const steps = Array.isArray(settings.steps) ? settings.steps : [];
  const joined = steps.map((step) => isMapping(step) && isMapping(step.join) && step.join.with);
  const references = [settings.depends_on, settings.from, ...joined].flatMap(referencesIn);
  return [...new Set(references.flatMap((reference) => resolve(reference, tasks)))];
}
