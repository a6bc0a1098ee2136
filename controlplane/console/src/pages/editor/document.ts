/** Reads and changes a draft, which may hold anything. A change copies what it touches and keeps all the rest. */

import type { Point } from "../../graph/layout";

export type Document = Record<string, unknown>;
export type Node = { id: number; type: string; config?: Record<string, unknown>; [key: string]: unknown };

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function entries(document: Document): unknown[] {
  return Array.isArray(document.nodes) ? document.nodes : [];
}

/** Returns the nodes that can be drawn: the first with each id. Validation names the others. */
export function nodesOf(document: Document): Node[] {
  const found = new Map<unknown, Node>();
  for (const each of entries(document)) {
    const drawable = isMapping(each) && Number.isInteger(each.id) && typeof each.type === "string";
    if (drawable && !found.has(each.id)) found.set(each.id, each as Node);
  }
  return [...found.values()];
}

/** Returns the node's `from`: references like `n1`, for every topic of a node, and `n1-out`. */
export function readsOf(node: Node): string[] {
  return [node.from].flat().filter((each) => typeof each === "string");
}

export function writerOf(reference: string): number | undefined {
  const id = /^n(0|[1-9]\d{0,5})(-.+)?$/.exec(reference)?.[1];
  return id === undefined ? undefined : Number(id);
}

export function positionOf({ position }: Node): Point | undefined {
  const { x, y } = isMapping(position) ? position : ({} as Document);
  return typeof x === "number" && typeof y === "number" ? { x, y } : undefined;
}

/** Returns the highest id among the draft's nodes and the nodes that they only mention. */
export function highestId(document: Document): number {
  const ids = nodesOf(document).flatMap((node) => [node.id, ...readsOf(node).map((each) => writerOf(each) ?? 0)]);
  return Math.max(0, ...ids);
}

export function changeNodes(document: Document, change: (node: Node) => Node): Document {
  const drawn = new Set<unknown>(nodesOf(document));
  return { ...document, nodes: entries(document).map((each) => (drawn.has(each) ? change(each as Node) : each)) };
}

export function changeNode(document: Document, id: number, change: (node: Node) => Node): Document {
  return changeNodes(document, (node) => (node.id === id ? change(node) : node));
}

export function withReads(node: Node, reads: string[]): Node {
  const { from: _, ...rest } = node;
  if (!reads.length) return rest;
  return "from" in node ? { ...node, from: reads } : Object.assign({ id: node.id, type: node.type, from: reads }, rest);
}

export function unlinked(node: Node, writer: number): Node {
  const kept = readsOf(node).filter((reference) => writerOf(reference) !== writer);
  return kept.length === readsOf(node).length ? node : withReads(node, kept);
}

export function addNode(document: Document, node: Node): Document {
  return { ...document, nodes: [...entries(document), node] };
}

export function removeNode(document: Document, id: number): Document {
  const removed = nodesOf(document).find((node) => node.id === id);
  const rest = { ...document, nodes: entries(document).filter((each) => each !== removed) };
  return changeNodes(rest, (node) => unlinked(node, id));
}
