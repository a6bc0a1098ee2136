import { go } from "@codemirror/lang-go";
import { json } from "@codemirror/lang-json";
import { python } from "@codemirror/lang-python";
import { sql } from "@codemirror/lang-sql";
import { yaml } from "@codemirror/lang-yaml";
import { linter, lintGutter, setDiagnostics } from "@codemirror/lint";
import { EditorView } from "@codemirror/view";
import { useComputedColorScheme } from "@mantine/core";
import { useCallbackRef } from "@mantine/hooks";
import CodeMirror from "@uiw/react-codemirror";
import { useEffect, useMemo, useState } from "react";
import { defineWords } from "../text/words";
import classes from "./CodeEditor.module.css";

const useWords = defineWords({
  leave: ["Tab indents. To leave, press Escape and then Tab.", "Tab indenta. Para sair, tecle Esc e depois Tab."],
});

const LANGUAGES = { go, python, yaml, sql, json, text: () => [] };
export type CodeLanguage = keyof typeof LANGUAGES;
export type Mark = { line: number; message: string };

type Props = {
  value: string;
  /** Called after each edit. Without it, the text is read-only. */
  onChange?: (value: string) => void;
  language: CodeLanguage;
  label: string;
  /** Lines count from 1. A mark follows its line through edits. */
  marks?: Mark[];
  placeholder?: string;
  /** CSS lengths. By default it grows with its text, between the other two. */
  height?: string;
  minHeight?: string;
  maxHeight?: string;
  /** Hides the line numbers, for a short value. */
  bare?: boolean;
  autoFocus?: boolean;
};

export function CodeEditor({ value, onChange, language, label, marks = [], bare, ...rest }: Props) {
  const t = useWords();
  const [view, setView] = useState<EditorView>();
  const indents = Boolean(onChange) && (language === "go" || language === "python");
  const extensions = useMemo(
    () => [
      LANGUAGES[language](),
      linter(null),
      bare ? [] : lintGutter(),
      bare || language === "sql" ? EditorView.lineWrapping : [],
      EditorView.contentAttributes.of({ "aria-label": label, ...(indents && { "aria-description": t.leave }) }),
    ],
    [language, label, bare, indents, t],
  );

  // As text, so that an equal list in a new array does not put marks back on lines that have since moved.
  const marked = JSON.stringify(marks);
  useEffect(() => {
    if (!view) return;
    const { doc } = view.state;
    const diagnostics = (JSON.parse(marked) as Mark[]).map(({ line, message }) => {
      const { from, to, text } = doc.line(Math.min(Math.max(line, 1), doc.lines));
      return { from: from + Math.max(0, text.search(/\S/)), to, message, severity: "error" as const };
    });
    view.dispatch(setDiagnostics(view.state, diagnostics));
  }, [view, marked]);

  return (
    <CodeMirror
      className={classes.editor}
      value={value}
      onChange={useCallbackRef((text: string) => onChange?.(text))}
      readOnly={!onChange}
      theme={useComputedColorScheme()}
      extensions={extensions}
      indentWithTab={indents}
      basicSetup={bare ? BARE : FULL}
      onCreateEditor={setView}
      minHeight={bare ? undefined : "96px"}
      maxHeight={rest.height ? undefined : "60vh"}
      {...rest}
    />
  );
}

const FULL = { foldGutter: false, highlightActiveLine: false, autocompletion: false, tabSize: 4 };
const BARE = { ...FULL, lineNumbers: false, tabSize: 2 };
