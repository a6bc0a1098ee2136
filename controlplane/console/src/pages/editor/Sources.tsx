import { MultiSelect } from "@mantine/core";
import { useState } from "react";
import { kindOf } from "../../graph/nodeTypes";
import { defineWords } from "../../text/words";
import { type Node, readsOf, withReads, writerOf } from "./document";
import { nameOf } from "./drawing";
import { ANY_TABLE, linked, refusal, type TopicsOf, writersOf } from "./links";

const useWords = defineWords({
  reads: ["Reads from", "Lê de"],
  hint: [
    "A node stands for all of its topics, also those added later.",
    "Um nó vale por todos os seus tópicos, inclusive os criados depois.",
  ],
  choose: ["Choose a node or a topic", "Escolha um nó ou um tópico"],
  nothing: ["No Input or Transform to add", "Nenhuma Entrada ou Transformação para adicionar"],
});

type Props = {
  pipeline: string;
  nodes: Node[];
  reader: Node;
  /** Only the link from this node. */
  writer?: Node;
  topicsOf: TopicsOf;
  problem?: string;
  readOnly: boolean;
  onChange: (reader: Node) => void;
};

/** A node's `from`: the way to link by keyboard, and to read one route or table alone. */
export function Sources({ pipeline, nodes, reader, writer, topicsOf, problem, readOnly, onChange }: Props) {
  const t = useWords();
  const [refused, setRefused] = useState<string>();
  const reads = readsOf(reader);
  const shown = [...new Set(reads)].filter((each) => !writer || writerOf(each) === writer.id);
  const writers = writer ? [writer] : nodes.filter((node) => node !== reader && kindOf(node.type) !== "output");
  const options = new Map<string, string>();
  for (const node of writers) {
    options.set(`n${node.id}`, nameOf(node));
    const topics = topicsOf(node).filter((topic) => !topic.endsWith(ANY_TABLE));
    if (writer || topics.length > 1) for (const topic of topics) options.set(topic.slice(pipeline.length + 1), topic);
  }
  for (const each of shown) options.set(each, options.get(each) ?? each);

  function change(chosen: string[]) {
    const added = chosen.find((each) => !shown.includes(each));
    const from = added ? nodes.find((node) => node.id === writerOf(added)) : undefined;
    const reason = from && !writersOf(reader).includes(from.id) ? refusal(nodes, from, reader) : undefined;
    setRefused(reason);
    if (reason) return;
    const kept = reads.filter((each) => chosen.includes(each) || !shown.includes(each));
    onChange(added ? linked(reader, added) : withReads(reader, kept));
  }

  return (
    <MultiSelect
      label={t.reads}
      description={t.hint}
      placeholder={shown.length ? undefined : t.choose}
      nothingFoundMessage={t.nothing}
      data={[...options].map(([value, label]) => ({ value, label }))}
      value={shown}
      onChange={change}
      error={refused ?? problem}
      readOnly={readOnly}
      searchable
      selectFirstOptionOnChange
    />
  );
}
