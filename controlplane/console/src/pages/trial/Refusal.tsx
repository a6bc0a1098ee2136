import { ApiError } from "../../api/client";
import { ProblemLines } from "../../forms/parts";
import { errorText } from "../../parts/states";

export function problemsOf(error: unknown) {
  return (error instanceof ApiError && error.details.problems) || [];
}

/** Why a draft could not be run: its problems, each with its node, or else the error's text. */
export function Refusal({ error }: { error: unknown }) {
  const placed = problemsOf(error).map((each) => ({
    ...each,
    path: `${each.node == null ? "" : `n${each.node} `}${each.path}`.trim(),
  }));
  return placed.length ? <ProblemLines problems={placed} /> : errorText(error);
}
