/** Reads a JSON Schema as the shapes that a form has widgets for. */

export type Schema = {
  $ref?: string;
  $defs?: Record<string, Schema>;
  allOf?: Schema[];
  anyOf?: Schema[];
  oneOf?: Schema[];
  type?: string | string[];
  title?: string;
  description?: string;
  default?: unknown;
  examples?: unknown[];
  const?: unknown;
  enum?: unknown[];
  items?: Schema;
  properties?: Record<string, Schema>;
  required?: string[];
  additionalProperties?: Schema | boolean;
  patternProperties?: Record<string, Schema>;
  contentMediaType?: string;
  "x-suggestions"?: string[];
  "x-secret"?: boolean;
  "x-plain"?: boolean;
};

export type Mapping = Record<string, unknown>;
export type Kind = "text" | "number" | "list" | "map" | "group" | "yaml";
export type Shape = { kind: Kind; schema: Schema };

export const SQL_MEDIA_TYPE = "application/sql";
const DEEPEST = 16;

export function isMapping(value: unknown): value is Mapping {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function secretName(value: unknown): string | undefined {
  const named = isMapping(value) && Object.keys(value).length === 1 && value.secret;
  return typeof named === "string" ? named : undefined;
}

export function member<T>(mapping: Record<string, T> | undefined, key: string): T | undefined {
  return mapping && Object.hasOwn(mapping, key) ? mapping[key] : undefined;
}

/** A copy with the key set in its place, or removed by `undefined`. */
export function withKey<T extends Mapping>(mapping: T, key: string, value: unknown): T {
  return Object.fromEntries(Object.entries({ ...mapping, [key]: value }).filter(([, each]) => each !== undefined)) as T;
}

/** Follows the schema's `$ref`. Keywords beside a reference override those of its target. */
export function resolve(schema: Schema, root: Schema, depth = 0): Schema {
  const { $ref, allOf, ...own } = schema;
  const target = $ref === "#" ? root : $ref ? member(root.$defs, $ref.replace("#/$defs/", "")) : undefined;
  const base = target ?? (allOf?.length === 1 ? allOf[0] : undefined);
  return base && depth < DEEPEST ? { ...resolve(base, root, depth + 1), ...own } : own;
}

function alternatives(given: Schema, root: Schema, depth = 0): Schema[] {
  const schema = resolve(given, root);
  const { anyOf, oneOf, ...shared } = schema;
  const listed = anyOf ?? oneOf ?? (Array.isArray(schema.type) && schema.type.map((type) => ({ ...shared, type })));
  return listed && depth < DEEPEST ? listed.flatMap((each) => alternatives(each, root, depth + 1)) : [schema];
}

function literalsOf(schema: Schema): unknown[] | undefined {
  if (schema.type === "null") return [null];
  return "const" in schema ? [schema.const] : (schema.enum ?? (schema.type === "boolean" ? [true, false] : undefined));
}

/** The schema of a map's values. A map whose names have a pattern gives it under that pattern. */
export function valuesOf({ additionalProperties, patternProperties = {} }: Schema): Schema | undefined {
  const [only, other] = Object.values(patternProperties);
  return isMapping(additionalProperties) ? additionalProperties : other ? undefined : only;
}

function kindOf(schema: Schema): Kind {
  const { type, items, properties } = schema;
  if (type === "string") return "text";
  if (type === "integer" || type === "number") return "number";
  if (type === "array" && items) return "list";
  if (properties) return "group";
  return type === "object" && valuesOf(schema) ? "map" : "yaml";
}

/** What a setting may be: one of its literals, or of one of its shapes. Null counts only where it is not the default. */
export function optionsOf(schema: Schema, root: Schema): { literals: unknown[]; shapes: Shape[] } {
  const all = alternatives(schema, root);
  return {
    literals: [...new Set(all.flatMap((each) => literalsOf(each) ?? []))].filter(
      (each) => each !== null || schema.default != null,
    ),
    shapes: all.filter((each) => !literalsOf(each)).map((each) => ({ kind: kindOf(each), schema: each })),
  };
}

/** How well a widget can show a value: 0 if not at all. */
export function fit({ kind, schema }: Shape, value: unknown): number {
  switch (kind) {
    case "text":
      // The server takes a number for a text.
      return typeof value === "string" || secretName(value) !== undefined ? 3 : Number(typeof value === "number");
    case "number":
      return typeof value === "number" && (schema.type === "number" || Number.isInteger(value)) ? 3 : 0;
    case "list":
      return Array.isArray(value) ? 3 : 0;
    case "map":
      return isMapping(value) ? 2 : 0;
    case "yaml":
      return 0.5;
    case "group": {
      if (!isMapping(value)) return 0;
      const known = Object.entries(value).filter(([key, each]) => {
        const property = member(schema.properties, key);
        return property && (literalsOf(property)?.includes(each) ?? true);
      });
      return 2 + known.length / (Object.keys(value).length + 1);
    }
  }
}

export function asText(value: unknown): string {
  return typeof value === "string" ? value : JSON.stringify(value);
}
