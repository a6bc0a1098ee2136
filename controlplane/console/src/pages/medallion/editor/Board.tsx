/** The draft's tasks as a graph, with its tools, its problems and the side panel. */

import { ActionIcon, Badge, Box, Button, Flex, Group, Tooltip } from "@mantine/core";
import { CircleHelp, Layers, Plus, Redo2, Settings, Undo2 } from "lucide-react";
import { useState } from "react";
import { type Card, Graph } from "../../../graph/Graph";
import { confirmLoss } from "../../../parts/confirm";
import { Empty } from "../../../parts/states";
import { defineWords } from "../../../text/words";
import type { Draft, DraftState } from "../../editor/Draft";
import classes from "../../editor/Editor.module.css";
import { SaveTrouble } from "../../editor/Saving";
import { LAYERS, type Layer } from "../marks";
import { Refit } from "../Refit";
import { sourcesOf, type Task, tasksOf } from "../tasks";
import { addTask } from "./changes";
import { type Finding, Findings, useFindings } from "./Findings";
import { Panel } from "./Panel";

const useWords = defineWords({
  tasks: ["Tasks", "Tarefas"],
  add: [(layer: string) => `Add a ${layer} task`, (layer: string) => `Adicionar tarefa ${layer}`],
  undo: ["Undo", "Desfazer"],
  redo: ["Redo", "Refazer"],
  settings: ["Settings", "Configurações"],
  none: ["No tasks yet", "Nenhuma tarefa ainda"],
  noneHint: [
    "A project begins with a Bronze task, which reads a source.",
    "Um projeto começa por uma tarefa Bronze, que lê uma fonte.",
  ],
  problem: ["Problem", "Problema"],
  warning: ["Warning", "Aviso"],
  drop: ["Discard this text?", "Descartar este texto?"],
  dropHint: [
    "It cannot be read yet, so it is not in the draft.",
    "Ele ainda não pode ser lido, e por isso não está no rascunho.",
  ],
  discard: ["Discard", "Descartar"],
});

function cardOf({ index, layer, table, name }: Task, findings: Finding[] = []): Card {
  const t = useWords.now();
  const { title, icon, colour } = layer ? LAYERS[layer] : { title: "?", icon: CircleHelp, colour: "gray" };
  const worst = findings.find((finding) => finding.task === index);
  const mark = worst && (worst.refuses ? t.problem : t.warning);
  return {
    id: `${index}`,
    title: table || name,
    subtitle: title,
    name: mark ? `${name}, ${mark}` : name,
    icon,
    colour,
    tone: worst && (worst.refuses ? "danger" : "warning"),
    badge: worst && <Badge color={worst.refuses ? "red" : "orange"}>{mark}</Badge>,
  };
}

type Props = {
  draft: Draft;
  state: DraftState;
  readOnly: boolean;
  broken: boolean;
  onBroken: (broken: boolean) => void;
};

export function Board({ draft, state, readOnly, broken, onBroken }: Props) {
  const t = useWords();
  // A task's index, or "settings".
  const [open, setOpen] = useState<string | null>(null);
  const findings = useFindings(draft.name, state.stored.etag);
  const tasks = tasksOf(state.document);
  const task = tasks.find(({ index }) => `${index}` === open);
  const links = tasks.flatMap((target) =>
    sourcesOf(target, tasks).map((source) => ({
      source: `${source.index}`,
      target: `${target.index}`,
      name: `${source.name} → ${target.name}`,
    })),
  );
  /** Asks for confirmation before an action replaces the panel's invalid text. */
  const guarded = (act: () => void) => (broken ? confirmLoss(t.drop, t.dropHint, t.discard, act) : act());
  const show = (id: string | null) => id === open || guarded(() => setOpen(id));
  function add(layer: Layer) {
    draft.replace(addTask(state.document, layer, task));
    setOpen(`${tasks.length}`);
  }
  const history = [
    { label: t.undo, icon: Undo2, act: draft.undo, steps: state.past },
    { label: t.redo, icon: Redo2, act: draft.redo, steps: state.future },
  ];
  return (
    <div className={classes.editor}>
      <Flex direction="column" flex={1} miw={0}>
        <SaveTrouble draft={draft} state={state} />
        <Group gap="xs" px="md" mih={52} bg="var(--mantine-color-body)" style={{ borderBottom: "var(--line)" }}>
          {!readOnly && (
            <>
              {Object.entries(LAYERS).map(([layer, { title }]) => (
                <Button
                  key={layer}
                  variant="default"
                  size="xs"
                  aria-label={t.add(title)}
                  leftSection={<Plus size={14} aria-hidden />}
                  onClick={() => guarded(() => add(layer as Layer))}
                >
                  {title}
                </Button>
              ))}
              {history.map(({ label, icon: Icon, act, steps }) => (
                <Tooltip key={label} label={label}>
                  <ActionIcon
                    variant="default"
                    size={30}
                    aria-label={label}
                    disabled={!steps.length}
                    onClick={() => guarded(act)}
                  >
                    <Icon size={16} aria-hidden />
                  </ActionIcon>
                </Tooltip>
              ))}
            </>
          )}
          <Button
            variant="default"
            size="xs"
            ml="auto"
            leftSection={<Settings size={14} aria-hidden />}
            onClick={() => show("settings")}
          >
            {t.settings}
          </Button>
        </Group>
        <Box flex={1} mih={0}>
          {tasks.length ? (
            <Graph
              label={t.tasks}
              cards={tasks.map((each) => cardOf(each, findings.data))}
              links={links}
              selected={open}
              onSelect={show}
            >
              <Refit shape={`${tasks.length} ${links.map(({ source, target }) => [source, target])}`} />
            </Graph>
          ) : (
            <Empty title={t.none} hint={t.noneHint} icon={Layers} />
          )}
        </Box>
        {tasks.length > 0 && <Findings findings={findings} tasks={tasks} onOpen={show} />}
      </Flex>
      {(task || open === "settings") && (
        <Panel
          {...{ draft, state, task, readOnly, broken, onBroken }}
          onClose={() => show(null)}
          onRemoved={() => setOpen(null)}
        />
      )}
    </div>
  );
}
