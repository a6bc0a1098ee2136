import { useReactFlow, useViewportStore, type Viewport } from "@xyflow/react";
import { useEffect, useEffectEvent, useRef, useState } from "react";
import { FIT } from "../../graph/Graph";
import { CARD, type Point } from "../../graph/layout";

const MARGIN = 24;

/**
 * Pans to the selected card when a panel would hide it, and back when that closes.
 * Gives a function that fits the whole graph, once the edit just made is drawn.
 */
export function useFraming(selected: string | null, place: Point | undefined) {
  const flow = useReactFlow();
  const width = useViewportStore((store) => store.width);
  const height = useViewportStore((store) => store.height);
  const before = useRef<Viewport>(undefined);
  const [fits, setFits] = useState(0);

  const reveal = useEffectEvent((id: string | null, room: { width: number; height: number }) => {
    if (id === null) {
      if (before.current) flow.setViewport(before.current);
      before.current = undefined;
    } else if (place) {
      const { x, y, zoom } = flow.getViewport();
      const within = (offset: number, start: number, size: number, space: number) =>
        Math.max(MARGIN - start * zoom, Math.min(offset, space - MARGIN - (start + size) * zoom));
      const moved = {
        x: within(x, place.x, CARD.width, room.width),
        y: within(y, place.y, CARD.height, room.height),
        zoom,
      };
      if (moved.x === x && moved.y === y) return;
      before.current ??= { x, y, zoom };
      flow.setViewport(moved);
    }
  });
  useEffect(() => reveal(selected, { width, height }), [selected, width, height]);

  useEffect(() => {
    before.current = undefined;
    if (fits) flow.fitView(FIT);
  }, [fits, flow]);
  return () => setFits((count) => count + 1);
}
