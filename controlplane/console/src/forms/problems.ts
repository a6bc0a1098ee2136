/** Passes problems down to their fields. Each level takes its own name off the front of `path`. */

export type Problem = {
  code?: string;
  path?: string;
  message: string;
  hint?: string;
  line?: number | null;
  node?: number | null;
};

/** Whether it is a mistake in a setting's code or query. */
export function isInCode({ code, line }: Problem): boolean {
  return code === "compile_error" || Boolean(line);
}

function isUnder({ path = "" }: Problem, key: string) {
  return path === key || path.startsWith(`${key}.`);
}

export function under(problems: Problem[], key: string): Problem[] {
  return problems
    .filter((each) => isUnder(each, key))
    .map((each) => ({ ...each, path: each.path?.slice(key.length + 1) }));
}

export function outside(problems: Problem[], keys: string[]): Problem[] {
  return problems.filter((each) => !keys.some((key) => isUnder(each, key)));
}

/**
 * In a union, the server names each alternative that it tried, as in `Auth.token` and `literal['none']`.
 * This keeps what it said of the one in use, which has the given title or holds the given keys.
 */
export function ofAlternative(problems: Problem[], title: string | undefined, keys: string[]): Problem[] {
  const labelled = outside(problems, keys).filter((each) => each.path);
  const inner = labelled.map((each) => {
    const [label = "", ...rest] = each.path?.split(".") ?? [];
    return { label, problem: { ...each, path: rest.join(".") } };
  });
  const titled = inner.filter(({ label }) => title && label.split(/\W+/).includes(title));
  const deeper = inner.filter(({ problem }) => keys.some((key) => isUnder(problem, key)));
  const kept = [titled, deeper, inner].find((each) => each.length) ?? [];
  return [...problems.filter((each) => !labelled.includes(each)), ...kept.map((each) => each.problem)];
}
