import { Alert, Stack } from "@mantine/core";
import { CircleAlert } from "lucide-react";
import { useMemo } from "react";
import type { CodeLanguage } from "../code/CodeEditor";
import classes from "./forms.module.css";
import { Members, memberNames } from "./GroupField";
import { Form, ProblemLines } from "./parts";
import { outside, type Problem } from "./problems";
import { isMapping, type Mapping, resolve, type Schema } from "./schema";

type Props = {
  /** The JSON Schema of an object, with the `$defs` that it refers to. */
  schema: object;
  value: unknown;
  /** Called only for what the user does, with only what the user has set. */
  onChange: (value: Mapping) => void;
  /** The problems' paths begin at `value`, like `auth.token`. One that no field takes is shown above the form. */
  problems?: Problem[];
  readOnly?: boolean;
  /** No text may be a secret. */
  plain?: boolean;
  /** Whether settings that are not set are folded; by default, where there are many. */
  fold?: boolean;
  /** The language of a setting named `source`. */
  language?: CodeLanguage;
};

/** A form for any JSON Schema. Give it a new `key` when it passes to another thing. */
export function SchemaForm({ schema: given, problems = [], readOnly = false, language = "text", ...rest }: Props) {
  const root = given as Schema;
  const schema = resolve(root, root);
  const value = isMapping(rest.value) ? rest.value : {};
  const loose = outside(problems, memberNames({ schema, value }));
  const form = useMemo(() => ({ root, readOnly, language }), [root, readOnly, language]);
  return (
    <Form value={form}>
      <Stack gap="sm" className={classes.form}>
        {loose.length > 0 && (
          <Alert color="red" p="xs" icon={<CircleAlert size={16} aria-hidden />}>
            <ProblemLines problems={loose} />
          </Alert>
        )}
        <Members {...rest} schema={schema} problems={problems} />
      </Stack>
    </Form>
  );
}
