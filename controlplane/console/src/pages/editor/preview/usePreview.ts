/** Takes samples for the open SQL Transform, runs it on them as it is edited, and proposes its columns. */

import { useEffect, useEffectEvent, useMemo, useState } from "react";
import { client, type Schemas } from "../../../api/client";
import { kindOf } from "../../../graph/nodeTypes";
import { readJson, writeJson } from "../../../text/digits";
import { readPasted } from "../../trial/pasted";
import { isMapping, type Node, readsOf } from "../document";
import { upstreamOf } from "../links";
import { useLatest } from "./useLatest";

export const SQL = "transform.sql";
export const SOURCES = ["recent", "pasted"] as const;
/** A request may hold 1 MiB, and the document needs a part of that. */
const SAMPLE_BYTES = 768 * 1024;

export type Preview = ReturnType<typeof usePreview>;
type Choice = { source: (typeof SOURCES)[number]; text: string; topic: string };
/** What belongs to one opening of one node. A new `round` takes the samples again. */
type Visit = {
  id?: number;
  round: number;
  /** The samples for which the user has agreed to run the programs before the node. */
  agreed?: string;
  locale?: unknown;
  proposing?: boolean;
  /** Null if there were no samples to propose from. */
  proposal?: { added: number; notes: string[] } | null;
};

export function usePreview(name: string, nodes: Node[], node: Node | undefined, onChange: (node: Node) => void) {
  const [choice, setChoice] = useState<Choice>({ source: "recent", text: "", topic: "" });
  const [visit, setVisit] = useState<Visit>({ round: 0 });
  if (visit.id !== node?.id) setVisit({ id: node?.id, round: visit.round + 1 });
  const { id, round, locale } = visit;

  const upstream = node ? upstreamOf(nodes, node).map(withoutLooks) : [];
  const programs = upstream.filter(({ type }) => kindOf(type) === "transform" && type !== SQL);
  const pasted = useMemo(() => (choice.source === "pasted" ? readPasted(choice.text) : undefined), [choice]);
  const fault = pasted && "fault" in pasted ? pasted : undefined;
  const messages = pasted && "values" in pasted ? pasted.values.map((value) => ({ value })) : undefined;
  const linked = node !== undefined && readsOf(node).length > 0;
  const topic = choice.topic.trim() || undefined;
  const subject = writeJson([upstream, node?.from, messages, topic]);
  const held = linked && !fault && programs.length > 0 && visit.agreed !== subject;

  const unset = { id, type: SQL, from: node?.from, config: { locale } };
  const samples = useLatest(
    linked && !fault && !held
      ? writeJson({ id, round, body: { document: { nodes: [...upstream, unset] }, messages, topic } })
      : undefined,
    async (request) => (await client.POST("/api/v1/pipelines/{name}/nodes/{id}/samples", sent(name, request))).data,
  );
  const tried = useMemo(() => newestThatFit(samples.data?.items ?? []), [samples.data]);
  const results = useLatest(
    node && tried.length > 0
      ? writeJson({ id, round, body: { document: { nodes: [...upstream, withoutLooks(node)] }, messages: tried } })
      : undefined,
    async (request) => {
      const { data } = await client.POST("/api/v1/pipelines/{name}/nodes/{id}/preview", sent(name, request));
      return data && { ...data, id };
    },
  );

  const propose = useEffectEvent(() => {
    const declared = isMapping(node?.config?.columns) ? node.config.columns : {};
    const taken = new Set(Object.keys(declared).map((each) => each.toLowerCase()));
    const added = Object.entries(samples.data?.proposed.columns ?? {}).filter(
      ([each]) => !taken.has(each.toLowerCase()),
    );
    if (node && added.length > 0) {
      onChange({ ...node, config: { ...node.config, columns: { ...declared, ...Object.fromEntries(added) } } });
    }
    const proposal = { added: added.length, notes: samples.data?.notes ?? [] };
    setVisit({ ...visit, proposing: false, proposal: tried.length > 0 ? proposal : null });
  });
  const due = visit.proposing && !samples.waiting;
  useEffect(() => void (due && propose()), [due]);

  const again = { id, round: round + 1, agreed: subject, locale: node?.config?.locale };
  const waiting = samples.waiting || results.waiting;
  return {
    ...{ choice, upstream, programs, fault, linked, held, waiting },
    choose(part: Partial<Choice>) {
      setChoice({ ...choice, ...part });
      setVisit({ ...visit, proposal: undefined });
    },
    samples: samples.data,
    error: samples.error ?? results.error,
    /** While `waiting`, these are the results of an earlier query. */
    results: results.data ?? (waiting && results.earlier?.id === id ? results.earlier : undefined),
    refresh: () => setVisit(again),
    propose: () => setVisit({ ...again, proposing: true }),
    proposing: Boolean(visit.proposing),
    proposal: visit.proposal,
  };
}

/** Moving or renaming a card changes no result. */
function withoutLooks({ position: _, label: __, ...node }: Node): Node {
  return node;
}

function sent(name: string, request: string) {
  const { id, body } = readJson<{ id: number; body: never }>(request);
  return { params: { path: { name, id } }, body, bodySerializer: writeJson };
}

function newestThatFit(items: Schemas["Taken"][]): Schemas["Given"][] {
  const given = items.map(({ partition: _, offset: __, converted: ___, ...message }) => message);
  let room = SAMPLE_BYTES;
  const last = given.findLastIndex((each) => {
    room -= new TextEncoder().encode(JSON.stringify(each)).length;
    return room < 0;
  });
  // The server says so if even the newest is too large.
  return given.slice(Math.min(last + 1, given.length - 1));
}
