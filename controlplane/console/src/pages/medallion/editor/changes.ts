/** Changes to a draft. Each copies what it touches, and keeps all the rest. */

import type { Document } from "../../editor/document";
import type { Layer } from "../marks";
import { entriesOf, referencesIn, resolve, type Task, tasksOf } from "../tasks";

export function withTask(document: Document, index: number, settings: Document): Document {
  return { ...document, tasks: entriesOf(document).with(index, settings) };
}

export function withDependencies({ settings }: Task, references: string[]): Document {
  const { depends_on: _, ...rest } = settings;
  return references.length ? { ...settings, depends_on: references } : rest;
}

/** Adds a task at the end, under a free name. It depends on `after` if that is allowed. */
export function addTask(document: Document, layer: Layer, after?: Task): Document {
  const taken = new Set(tasksOf(document).map((task) => task.name));
  let number = 1;
  while (taken.has(`${layer}:${layer}_${number}`)) number++;
  const depends_on = after && mayDepend(layer, after) ? [after.name] : [];
  const rest = {
    bronze: { source: { file: "data.csv" } },
    silver: { depends_on, columns: {} },
    gold: { depends_on, steps: [] },
  };
  return { ...document, tasks: [...entriesOf(document), { [layer]: `${layer}_${number}`, ...rest[layer] }] };
}

export function mayDepend(layer: Layer | undefined, on: Task) {
  return Boolean(on.layer) && (layer === "gold" || (layer === "silver" && on.layer !== "gold"));
}

/** The dependencies that name it alone go too. */
export function removeTask(document: Document, index: number): Document {
  const tasks = tasksOf(document);
  const namesIt = (reference: string) =>
    resolve(reference, tasks)
      .map((task) => task.index)
      .join() === `${index}`;
  const entries = tasks.map((task) => {
    const references = referencesIn(task.settings.depends_on);
    if (!references.some(namesIt)) return entriesOf(document)[task.index];
    return withDependencies(
      task,
      references.filter((reference) => !namesIt(reference)),
    );
  });
  return { ...document, tasks: entries.toSpliced(index, 1) };
}

export function settingsOf({ tasks: _, ...settings }: Document): Document {
  return settings;
}

/** Settings that bring their own `tasks`, as a pasted project does, replace those too. */
export function withSettings(document: Document, settings: Document): Document {
  return { ...settings, tasks: settings.tasks ?? document.tasks ?? [] };
}
