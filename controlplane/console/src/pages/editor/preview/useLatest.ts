import { useDebouncedValue } from "@mantine/hooks";
import { useEffect, useEffectEvent, useState } from "react";

const PAUSE = 400;

type Answer<T> = { request: string; data?: T; error?: unknown };

/**
 * Asks about `request` once it has stopped changing, and never while an earlier question is open.
 * The server cannot take a question back, so that is what keeps its processes from piling up.
 */
export function useLatest<T>(request: string | undefined, ask: (request: string) => Promise<T>) {
  const [settled] = useDebouncedValue(request, PAUSE);
  const [{ asking, answer }, setState] = useState<{ asking: boolean; answer?: Answer<T> }>({ asking: false });
  const current = request !== undefined && answer?.request === request;
  const due = !asking && !current && settled === request ? request : undefined;

  const send = useEffectEvent(async (request: string) => {
    setState({ asking: true, answer });
    const outcome = await ask(request).then(
      (data) => ({ data }),
      (error: unknown) => ({ error }),
    );
    setState({ asking: false, answer: { request, ...outcome } });
  });
  useEffect(() => void (due && send(due)), [due]);

  return {
    /** Only what answers the request as it is now. */
    data: current ? answer.data : undefined,
    error: current ? answer.error : undefined,
    /** The answer to an earlier request, until the next one comes. */
    earlier: current ? undefined : answer?.data,
    waiting: request !== undefined && !current,
  };
}
