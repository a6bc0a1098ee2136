import { Input } from "@mantine/core";
import { CodeEditor } from "../../code/CodeEditor";
import { defineWords } from "../../text/words";

const useWords = defineWords({
  paste: ["Messages to try", "Mensagens a testar"],
  forms: ["One JSON value on each line, or a JSON array", "Um valor JSON por linha, ou um array JSON"],
});

type Props = {
  value: string;
  onChange: (text: string) => void;
  fault?: { fault: string; line?: number };
  /** By default it grows with its text. */
  height?: string;
};

export function PastedField({ fault, height, ...text }: Props) {
  const t = useWords();
  return (
    <div>
      <CodeEditor
        {...text}
        language="json"
        label={t.paste}
        placeholder={t.forms}
        marks={fault?.line ? [{ line: fault.line, message: fault.fault }] : []}
        {...(height ? { height, minHeight: height } : { maxHeight: "220px" })}
      />
      {fault && (
        <Input.Error role="alert" mt={6}>
          {fault.fault}
        </Input.Error>
      )}
    </div>
  );
}
