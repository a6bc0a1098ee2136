const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
const STRINGS = /"[^"\\]*(?:\\.[^"\\]*)*"/g;
const DEEPEST = 32;

/**
 * A JSON object or array with only its white space changed, so that digits, escapes and repeated names stay.
 * Any other text comes back as it is, and so does JSON so deep that its indents would dwarf it.
 */
export function indentJson(text: string): string {
  if (!/^\s*[[{]/.test(text)) return text;
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  let indented = "";
  for (const [token] of text.matchAll(TOKENS)) {
    if (token === "{" || token === "[") indented += `${token}\n${"  ".repeat(++depth)}`;
    else if (token === "}" || token === "]") indented += `\n${"  ".repeat(--depth)}${token}`;
    else if (token === ",") indented += `,\n${"  ".repeat(depth)}`;
    else indented += token === ":" ? ": " : token;
    if (depth > DEEPEST) return text;
  }
  return indented;
}

/** Returns the text of each element of a valid JSON array, or of each `"name": value` of a valid object. */
export function partsOf(text: string): string[] {
  const found: string[] = [];
  let depth = 0;
  let start = 1;
  for (const { 0: token, index } of text.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{},]/g)) {
    if (token === "[" || token === "{") depth++;
    if (token === "]" || token === "}") depth--;
    if (depth === 0 || (depth === 1 && token === ",")) {
      found.push(text.slice(start, index).trim());
      start = index + 1;
    }
  }
  return found.filter(Boolean);
}

/**
 * Returns the text of each field of a valid JSON object, by name, so that no number passes through a float.
 * An accented letter that came as an escape is written as itself.
 */
export function fieldsOf(object: string): Map<string, string> {
  const legible = object.trim().replace(STRINGS, (text) => JSON.stringify(JSON.parse(text)));
  const fields = partsOf(legible).flatMap((part) => {
    const [, name, value = ""] = /^("[^"\\]*(?:\\.[^"\\]*)*")\s*:\s*(.*)$/s.exec(part) ?? [];
    return name ? [[JSON.parse(name) as string, value] as const] : [];
  });
  return new Map(fields);
}
