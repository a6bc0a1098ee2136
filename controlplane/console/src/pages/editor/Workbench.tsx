/** The palette, the canvas, the problems and the side panel, around one draft. */

import { Box, Flex, Text } from "@mantine/core";
import { useHotkeys } from "@mantine/hooks";
import { modals } from "@mantine/modals";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Spline } from "lucide-react";
import { type KeyboardEvent, useEffect, useEffectEvent, useMemo, useRef, useState } from "react";
import { client } from "../../api/client";
import { NodeForm } from "../../forms/NodeForm";
import { Additions } from "../../forms/parts";
import { linkId } from "../../graph/LabelledEdge";
import type { Point } from "../../graph/layout";
import { kindOf, lookOf } from "../../graph/nodeTypes";
import { defineWords } from "../../text/words";
import { Canvas, type Edits } from "./Canvas";
import type { Draft, DraftState } from "./Draft";
import {
  addNode,
  changeNode,
  changeNodes,
  type Document,
  highestId,
  type Node,
  nodesOf,
  positionOf,
  readsOf,
  removeNode,
  unlinked,
} from "./document";
import { nameOf, placeFor, placesOf, wiresOf } from "./drawing";
import classes from "./Editor.module.css";
import { linked, topicsFrom } from "./links";
import { type NodeType, Palette, starterOf } from "./Palette";
import { Problems } from "./Problems";
import { PreviewPanel } from "./preview/PreviewPanel";
import { ProposeColumns } from "./preview/ProposeColumns";
import { SQL, usePreview } from "./preview/usePreview";
import { SaveTrouble } from "./Saving";
import { SidePanel } from "./SidePanel";
import { Sources } from "./Sources";
import { Toolbar } from "./Toolbar";
import { useFraming } from "./useFraming";

const useWords = defineWords({
  link: ["Link", "Ligação"],
  topics: ["Topics on this link", "Tópicos desta ligação"],
  removeLink: ["Remove the link", "Remover a ligação"],
  removeNode: ["Delete the node", "Excluir o nó"],
  sure: [(name: string) => `Delete ${name}?`, (name: string) => `Excluir ${name}?`],
  sureHint: [
    "It leaves the draft, with its links. What is running changes only when you publish.",
    "Ele sai do rascunho, com as suas ligações. O que está em execução só muda quando você publicar.",
  ],
  remove: ["Delete", "Excluir"],
  cancel: ["Cancel", "Cancelar"],
});

type Props = {
  draft: Draft;
  state: DraftState;
  types: NodeType[];
  /** No version has this id, or a higher one. */
  freeId: number;
  readOnly: boolean;
  /** A dialog is open, and has the keyboard. */
  covered: boolean;
};

export function Workbench({ draft, state, types, freeId, readOnly, covered }: Props) {
  const t = useWords();
  const { name } = draft;
  const { validation, topicsOf } = useFindings(name, state.stored.etag);
  const problems = validation.data?.problems ?? [];
  const nodes = nodesOf(state.document);
  const wires = wiresOf(name, nodes, topicsOf);
  const shape = JSON.stringify([nodes.map((node) => ({ id: String(node.id), position: positionOf(node) })), wires]);
  const places = useMemo(() => placesOf(...(JSON.parse(shape) as Parameters<typeof placesOf>)), [shape]);

  const [chosen, select] = useState<string | null>(null);
  const find = (id?: string | null) => nodes.find((each) => String(each.id) === id);
  const wire = wires.find((each) => linkId(each) === chosen);
  const [node, writer, reader] = [find(chosen), find(wire?.source), find(wire?.target)];
  const selected = node || wire ? chosen : null;
  const fit = useFraming(selected, places.get(selected ?? ""));
  // An automatic layout widens when the names of its topics arrive.
  const keepInView = useEffectEvent((_shape: string) => selected || nodes.some(positionOf) || fit());
  useEffect(() => void keepInView(shape), [shape]);

  /** Once one node is placed by hand, the others stay where they are seen. */
  const pinned = (document: Document) =>
    changeNodes(document, (each) => ({ ...each, position: places.get(String(each.id)) }));
  const highest = useRef(0);
  highest.current = Math.max(highest.current, freeId - 1, highestId(state.document));

  const edits: Edits = {
    add(type, dropped?: Point) {
      const known = types.find((each) => each.type === type);
      if (!known) return;
      const document = pinned(state.document);
      const position = dropped ?? placeFor(name, type, nodesOf(document));
      draft.edit(() => addNode(document, { id: highest.current + 1, type, ...starterOf(known), position }));
      if (!dropped) fit();
    },
    place: (id, position) =>
      draft.edit(
        (document) => changeNode(pinned(document), Number(id), (each) => ({ ...each, position })),
        `place ${id}`,
      ),
    link: (id, reference) => draft.edit((document) => changeNode(document, id, (each) => linked(each, reference))),
  };
  const put = (changed: Node, group?: string) =>
    draft.edit((document) => changeNode(document, changed.id, () => changed), group);

  const previewed = node?.type === SQL && !readOnly ? node : undefined;
  const preview = usePreview(name, nodes, previewed, put);
  const results = previewed && <PreviewPanel preview={preview} />;
  const additions = previewed ? { before: { columns: <ProposeColumns preview={preview} /> }, results } : {};

  function arrange() {
    draft.edit((document) => changeNodes(document, ({ position: _, ...rest }) => rest));
    fit();
  }

  function remove() {
    if (writer && reader) put(unlinked(reader, writer.id));
    if (!node) return;
    modals.openConfirmModal({
      title: t.sure(nameOf(node)),
      children: <Text size="sm">{t.sureHint}</Text>,
      labels: { confirm: t.remove, cancel: t.cancel },
      confirmProps: { color: "red" },
      withCloseButton: false,
      onConfirm: () => draft.edit((document) => removeNode(document, node.id)),
    });
  }

  function close() {
    select(null);
    window.document.querySelector<HTMLElement>(".react-flow .selected")?.focus();
  }

  const onKeyDown = ({ key }: KeyboardEvent) => !readOnly && (key === "Delete" || key === "Backspace") && remove();
  useHotkeys(
    readOnly || covered
      ? []
      : [
          ["mod+Z", draft.undo],
          ["mod+shift+Z", draft.redo],
          ["mod+Y", draft.redo],
        ],
  );

  const own = problems.filter((problem) => problem.node === node?.id);
  const unlinkable = own.filter((problem) => /^from\b/.test(problem.path ?? ""));
  const sources = { pipeline: name, nodes, topicsOf, readOnly, onChange: put };
  const stuck = Boolean(state.error || state.theirs);
  return (
    <div className={classes.editor}>
      {!readOnly && <Palette types={types} onAdd={edits.add} />}
      <Flex direction="column" flex={1} miw={0}>
        <SaveTrouble key={state.theirs?.etag} draft={draft} state={state} />
        <Box flex={1} mih={0} onKeyDown={onKeyDown}>
          <Canvas
            {...{ nodes, wires, places, problems, selected }}
            onSelect={select}
            edits={readOnly ? undefined : edits}
          >
            {!readOnly && <Toolbar draft={draft} state={state} onArrange={arrange} />}
          </Canvas>
        </Box>
        <Problems
          problems={problems}
          stale={state.unsaved}
          checking={validation.isFetching || (state.unsaved && !stuck)}
          error={validation.error}
          retry={validation.refetch}
          onOpen={(id) => select(String(id))}
        />
        {results && <div className={classes.preview}>{results}</div>}
      </Flex>
      {node && (
        <SidePanel
          key={`${node.id} ${state.epoch}`}
          {...lookOf(node.type)}
          title={nameOf(node)}
          subtitle={node.type}
          removal={readOnly ? undefined : { label: t.removeNode, act: remove }}
          onClose={close}
        >
          {(kindOf(node.type) !== "input" || readsOf(node).length > 0) && (
            <Sources {...sources} reader={node} problem={unlinkable.map((each) => each.message).join("; ")} />
          )}
          <Additions value={additions}>
            <NodeForm
              pipeline={name}
              document={state.document}
              node={node}
              onChange={(changed) => put(changed, `form ${node.id}`)}
              problems={own.filter((problem) => !unlinkable.includes(problem))}
              readOnly={readOnly}
            />
          </Additions>
        </SidePanel>
      )}
      {wire && writer && reader && (
        <SidePanel
          key={selected}
          icon={Spline}
          colour="gray"
          title={t.link}
          subtitle={`n${writer.id} → n${reader.id}`}
          removal={readOnly ? undefined : { label: t.removeLink, act: remove }}
          onClose={close}
        >
          <Sources {...sources} reader={reader} writer={writer} />
          <div>
            <Text size="sm" fw={500} mb={4}>
              {t.topics}
            </Text>
            {wire.topics.map((topic) => (
              <Text key={topic} size="xs" ff="monospace" lh={1.8}>
                {topic}
              </Text>
            ))}
          </div>
        </SidePanel>
      )}
    </div>
  );
}

/** What the server makes of the saved draft. The last findings stay while those of the next are on their way. */
function useFindings(name: string, etag: string) {
  const params = { path: { name } };
  const kept = { placeholderData: keepPreviousData, gcTime: 0 };
  const validation = useQuery({
    ...kept,
    queryKey: ["editor", name, "problems", etag],
    queryFn: async ({ signal }) => (await client.POST("/api/v1/pipelines/{name}/validate", { params, signal })).data,
  });
  const topics = useQuery({
    ...kept,
    queryKey: ["editor", name, "topics", etag],
    queryFn: async () => (await client.GET("/api/v1/pipelines/{name}/draft/outline", { params })).data,
  });
  return { validation, topicsOf: topicsFrom(name, topics.data) };
}
