/** Reads a topic: a page at a time, or live. Nothing that is out of view stays in memory. */

import { useQuery } from "@tanstack/react-query";
import { client, queries, type Schemas } from "../../api/client";
import type { paths } from "../../api/schema";

export type Message = Schemas["ShownMessage"];
export type Seek = NonNullable<paths["/api/v1/topics/{name}/messages"]["get"]["parameters"]["query"]>;
type MessagePage = Schemas["MessagePage"];
/** `skipped`: messages have come faster than they could be shown. */
type Feed = MessagePage & { skipped?: boolean };

const PAGE = 50;
export const LIVE_MESSAGES = 200;
const LIVE_CHARACTERS = 16_000_000;
const ON_REQUEST = { gcTime: 0, staleTime: Number.POSITIVE_INFINITY };

async function read(name: string, query: Seek, signal: AbortSignal) {
  const { data } = await client.GET("/api/v1/topics/{name}/messages", { params: { path: { name }, query }, signal });
  return data as MessagePage;
}

/** A search by key that has neither filled its page nor reached the end. */
export function isUnfinished(seek: Seek, page: MessagePage | undefined) {
  return seek.key != null && page !== undefined && page.remaining > 0 && page.items.length < PAGE;
}

/** The server searches for a bounded time, so a search by key asks again for as long as `searching` holds. */
export function usePage(name: string, seek: Seek, visit: string, searching: boolean) {
  const queryKey = ["messages", name, seek, visit];
  return useQuery<MessagePage>({
    ...ON_REQUEST,
    queryKey,
    async queryFn({ signal }) {
      const held = queries.getQueryData<MessagePage>(queryKey);
      if (!held || !isUnfinished(seek, held)) return read(name, { ...seek, limit: PAGE }, signal);
      const more = await read(name, { ...seek, cursor: held.next, limit: PAGE - held.items.length }, signal);
      return { ...more, items: [...held.items, ...more.items] };
    },
    refetchInterval: ({ state }) => searching && isUnfinished(seek, state.data) && (state.error ? 5000 : 100),
  });
}

/** The newest messages, oldest first. With a key, those that come from now on. */
export function useLive(name: string, { partition, key }: Seek, following: boolean) {
  const queryKey = ["live messages", name, partition, key];
  return useQuery<Feed>({
    ...ON_REQUEST,
    queryKey,
    async queryFn({ signal }) {
      const held = queries.getQueryData<Feed>(queryKey);
      if (!held) {
        const newest = await read(name, { partition, limit: key == null ? PAGE : 1 }, signal);
        return key == null ? newest : { ...newest, items: [] };
      }
      const more = await read(name, { partition, key, cursor: held.next, limit: LIVE_MESSAGES }, signal);
      if (key == null && more.remaining > LIVE_MESSAGES) {
        return { ...(await read(name, { partition, limit: LIVE_MESSAGES }, signal)), skipped: true };
      }
      return { ...held, ...more, items: newestThatFit([...held.items, ...more.items]) };
    },
    structuralSharing: false,
    refetchInterval: following && 1000,
  });
}

function newestThatFit(messages: Message[]) {
  const newest = messages.slice(-LIVE_MESSAGES);
  let characters = 0;
  const overflow = newest.findLastIndex((message) => {
    const headers = Object.values({ ...message.headers, ...message.headers_base64 });
    const parts = [message.key, message.key_base64, message.value, message.value_base64, ...headers];
    for (const part of parts) characters += part?.length ?? 0;
    return characters > LIVE_CHARACTERS;
  });
  return newest.slice(Math.min(overflow + 1, newest.length - 1));
}
