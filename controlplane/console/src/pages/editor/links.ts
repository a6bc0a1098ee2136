/** Decides which nodes may be linked, and finds the topics that a link stands for. */

import type { Schemas } from "../../api/client";
import { kindOf } from "../../graph/nodeTypes";
import { defineWords } from "../../text/words";
import { isMapping, type Node, readsOf, withReads, writerOf } from "./document";

const useWords = defineWords({
  intoInput: [
    (id: number) => `n${id} is an Input, and an Input reads no other node.`,
    (id: number) => `n${id} é uma Entrada, e uma Entrada não lê de outro nó.`,
  ],
  outOfOutput: [
    (id: number) => `n${id} is an Output, and has no topic to read.`,
    (id: number) => `n${id} é uma Saída, e não tem tópico para ler.`,
  ],
  cycle: [
    (path: string) => `Messages would go round for ever: ${path}.`,
    (path: string) => `As mensagens ficariam em um ciclo sem fim: ${path}.`,
  ],
  repeat: [
    (reader: number, writer: number) => `n${reader} already reads n${writer}. Open the link to choose its topics.`,
    (reader: number, writer: number) => `n${reader} já lê de n${writer}. Abra a ligação para escolher os tópicos.`,
  ],
});

export function writersOf(node: Node): number[] {
  return [...new Set(readsOf(node).flatMap((reference) => writerOf(reference) ?? []))];
}

/** Why `reader` may not begin to read `writer`, if it may not. */
export function refusal(nodes: Node[], writer: Node, reader: Node): string | undefined {
  const t = useWords.now();
  if (kindOf(writer.type) === "output") return t.outOfOutput(writer.id);
  if (kindOf(reader.type) === "input") return t.intoInput(reader.id);
  if (writersOf(reader).includes(writer.id)) return t.repeat(reader.id, writer.id);
  const back = pathsTo(nodes, writer.id).get(reader.id);
  return back && t.cycle(`n${writer.id} → ${back}`);
}

/** Returns the nodes that feed a node, directly or through others. */
export function upstreamOf(nodes: Node[], node: Node): Node[] {
  const paths = pathsTo(nodes, node.id);
  return nodes.filter(({ id }) => id !== node.id && paths.has(id));
}

/** Returns a shortest path to `end` from each node upstream of it. */
function pathsTo(nodes: Node[], end: number): Map<number, string> {
  const writers = new Map(nodes.map((node) => [node.id, writersOf(node)]));
  const paths = new Map([[end, `n${end}`]]);
  for (const [id, path] of paths) {
    for (const writer of writers.get(id) ?? []) if (!paths.has(writer)) paths.set(writer, `n${writer} → ${path}`);
  }
  return paths;
}

/** A reference to all of a node's topics replaces those to single ones, and the other way round. */
export function linked(reader: Node, reference: string): Node {
  const whole = `n${writerOf(reference)}`;
  const replaced = (each: string) => (reference === whole ? each.startsWith(`${whole}-`) : each === whole);
  return withReads(reader, [...readsOf(reader).filter((each) => !replaced(each)), reference]);
}

/** The full names of a node's topics. */
export type TopicsOf = (node: Node) => string[];

/** Ends the name that stands for the topics of a node's patterns. No reference can name it. */
export const ANY_TABLE = "*";

/** The server knows routes and tables; until it has seen a node, that has its main topic. */
export function topicsFrom(pipeline: string, outline?: Schemas["DraftOutline"]): TopicsOf {
  return (node) => {
    const known = (outline?.topics ?? []).filter((topic) => topic.node === node.id).map((topic) => topic.name);
    if (!known.length && outline?.with_patterns?.includes(node.id)) return [`${pipeline}-n${node.id}-${ANY_TABLE}`];
    const suffix = (isMapping(node.topic) && node.topic.suffix) || "out";
    return known.length || kindOf(node.type) === "output" ? known : [`${pipeline}-n${node.id}-${suffix}`];
  };
}

export function topicsRead(pipeline: string, writer: Node, reader: Node, topicsOf: TopicsOf): string[] {
  const references = readsOf(reader).filter((reference) => writerOf(reference) === writer.id);
  return references.includes(`n${writer.id}`) ? topicsOf(writer) : references.map((each) => `${pipeline}-${each}`);
}
