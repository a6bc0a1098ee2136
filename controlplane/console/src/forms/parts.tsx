/** What every widget of a form shares. */

import { ActionIcon, Input, Tooltip } from "@mantine/core";
import type { LucideIcon } from "lucide-react";
import { createContext, type ReactNode, useId } from "react";
import type { CodeLanguage } from "../code/CodeEditor";
import { Prose } from "../parts/Prose";
import { defineWords } from "../text/words";
import classes from "./forms.module.css";
import { isInCode, type Problem } from "./problems";
import { asText, type Schema } from "./schema";

const useWords = defineWords({
  default: ["default", "padrão"],
  example: ["e.g.", "ex.:"],
  line: ["Line", "Linha"],
  clear: ["Clear", "Limpar"],
});

export const Form = createContext({ root: {} as Schema, readOnly: false, language: "text" as CodeLanguage });

/** What a page adds to the form: controls before the rows of a setting, by its name, and the results of its code. */
export const Additions = createContext<{ before?: Record<string, ReactNode>; results?: ReactNode }>({});

export type FieldProps = {
  name: string;
  schema: Schema;
  value: unknown;
  /** `undefined` removes the setting. */
  onChange: (value: unknown) => void;
  problems: Problem[];
  required?: boolean;
  /** No text in it may be a secret. */
  plain?: boolean;
  /** Something around it shows its name and description. */
  bare?: boolean;
};

/** A hint that repeats the field's description is left out, as is a compile error's, which is for the CLI. */
export function ProblemLines({ problems, description }: { problems: Problem[]; description?: string }) {
  const t = useWords();
  const lines = problems.map((problem) => {
    const { path, line, message, hint } = problem;
    const text =
      hint && !isInCode(problem) && hint !== description ? `${message.replace(/\.$/, "")}. ${hint}` : message;
    return [path, line && !/^line \d/.test(message) && `${t.line} ${line}`, text].filter(Boolean).join(": ");
  });
  return [...new Set(lines)].map((line) => (
    <span key={line} className={classes.problem}>
      <Prose text={line} />
    </span>
  ));
}

/** The props that put a name, a description and problems around a Mantine input. */
export function framing({
  name,
  schema: { description },
  problems,
  required,
  bare,
}: Omit<FieldProps, "value" | "onChange">) {
  return {
    label: bare ? undefined : name,
    "aria-label": name,
    description: !bare && description && <Prose text={description} />,
    error: problems.length > 0 && <ProblemLines problems={problems} description={description} />,
    required,
  };
}

/** The same, around several controls. `tools` stand at the end of the name's line. */
export function Frame({ field, tools, children }: { field: FieldProps; tools?: ReactNode; children?: ReactNode }) {
  const id = useId();
  const described = field.problems.length ? `${id}-error` : undefined;
  return (
    <Input.Wrapper
      {...framing(field)}
      id={id}
      role="group"
      aria-describedby={described}
      labelElement="div"
      className={classes.frame}
    >
      {tools && <div className={field.bare ? classes.bareTools : classes.tools}>{tools}</div>}
      {children && <div className={classes.body}>{children}</div>}
    </Input.Wrapper>
  );
}

export function usePlaceholder({ default: fallback, examples }: Schema): string | undefined {
  const t = useWords();
  if (fallback != null && !["", "[]", "{}"].includes(asText(fallback))) return `${t.default}: ${asText(fallback)}`;
  return examples?.[0] == null ? undefined : `${t.example} ${asText(examples[0])}`;
}

export function Tool({ label, icon: Icon, onClick }: { label: string; icon: LucideIcon; onClick: () => void }) {
  return (
    <Tooltip label={label}>
      <ActionIcon variant="subtle" color="gray" size="sm" aria-label={label} onClick={onClick}>
        <Icon size={14} aria-hidden />
      </ActionIcon>
    </Tooltip>
  );
}

/** Mantine hides a select's clear button from keyboards and screen readers. */
export function useClearButton(name: string) {
  return { "aria-label": `${useWords().clear} ${name}`, "aria-hidden": false, tabIndex: 0 };
}

/** Moves to the first control of something that is about to be drawn. */
export function focusSoon(find: () => Element | null | undefined) {
  const control = "input:not([type=radio], [type=hidden]), textarea, [contenteditable]";
  requestAnimationFrame(() => {
    const drawn = find();
    (drawn?.querySelector<HTMLElement>(control) ?? drawn?.querySelector("button"))?.focus();
  });
}
