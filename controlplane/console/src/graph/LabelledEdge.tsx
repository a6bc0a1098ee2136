import { BaseEdge, type Edge, EdgeLabelRenderer, type EdgeProps, getBezierPath } from "@xyflow/react";
import type { ReactNode } from "react";
import classes from "./Graph.module.css";

export type Link = {
  source: string;
  target: string;
  /** The label is shown in the mono font, on as many lines as it has. */
  label?: string;
  /** Under the label. */
  detail?: ReactNode;
  /** The edge's accessible name. */
  name?: string;
  tone?: "danger" | "warning" | "muted";
  animated?: boolean;
};

export type LinkEdge = Edge<Link, "link">;

/** Two cards have one link at most. */
export function linkId({ source, target }: Link) {
  return `${source}→${target}`;
}

export function LabelledEdge({ data: link, selected, markerEnd, ...ends }: EdgeProps<LinkEdge>) {
  const [path, x, y] = getBezierPath(ends);
  const state = { "data-tone": link?.tone, "data-selected": selected || undefined };
  return (
    <>
      <BaseEdge path={path} markerEnd={markerEnd} interactionWidth={28} className={classes.line} {...state} />
      {(link?.label || link?.detail) && (
        <EdgeLabelRenderer>
          <div
            className={classes.label}
            style={{ transform: `translate(-50%, -50%) translate(${x}px, ${y}px)` }}
            {...state}
          >
            <div className={classes.name}>{link.label}</div>
            {link.detail}
          </div>
        </EdgeLabelRenderer>
      )}
    </>
  );
}
