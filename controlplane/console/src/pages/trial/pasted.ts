/** Parses pasted messages. Each keeps its exact text, so that no number passes through a float. */

import { partsOf } from "../../text/json";
import { defineWords } from "../../text/words";

const words = defineWords({
  none: ["Paste at least one JSON value.", "Cole ao menos um valor JSON."],
  line: [
    (line: number) => `Line ${line} is not JSON. Give a JSON array, or one JSON value on each line.`,
    (line: number) => `A linha ${line} não é JSON. Use um array JSON, ou um valor JSON por linha.`,
  ],
  many: ["A trial takes up to 1,000 messages. Paste fewer.", "Um teste aceita até 1.000 mensagens. Cole menos."],
  large: ["A trial takes up to 1 MiB. Paste less.", "Um teste aceita até 1 MiB. Cole menos."],
});

export const MAX_MESSAGES = 1000;
const MAX_CHARACTERS = 2 ** 20;

export type Pasted = { values: string[] } | { fault: string; line?: number };

/** Parses one JSON value on each line, a JSON array, or a single value. */
export function readPasted(text: string): Pasted {
  const t = words.now();
  if (text.length > MAX_CHARACTERS) return { fault: t.large };
  const whole = text.trim();
  const lines = text.split("\n").map((line) => line.trim());
  let values = lines.filter(Boolean);
  const cause = faultOf(whole);
  if (cause === undefined) values = whole.startsWith("[") ? partsOf(whole) : [whole];
  else if (values.length && faultOf(values[0] ?? "")) {
    // One value over several lines. Where the browser names no line, it ends too soon or is wrong from its start.
    const named = /line (\d+)/.exec(faultOf(text) ?? "")?.[1];
    const line = named ? Number(named) : lines.findIndex(Boolean) + 1;
    return { fault: t.line(line), line };
  } else {
    const line = lines.findIndex((each) => each && faultOf(each)) + 1;
    if (line) return { fault: t.line(line), line };
  }
  return values.length === 0 ? { fault: t.none } : values.length > MAX_MESSAGES ? { fault: t.many } : { values };
}

function faultOf(text: string): string | undefined {
  try {
    JSON.parse(text);
  } catch (error) {
    return String(error);
  }
}
