import { notifications } from "@mantine/notifications";
import { useEffect, useState, useSyncExternalStore } from "react";
import { useRights } from "../../api/session";
import { currentToken } from "../../api/token";
import { defineWords } from "../../text/words";
import type { Draft } from "./Draft";

const REFRESH = 5000;

const useWords = defineWords({
  followed: [
    "Someone else has changed this draft. You now see their changes.",
    "Outra pessoa alterou este rascunho. Você já está vendo as alterações.",
  ],
});

/** The unsaved drafts whose token was revoked, by address. Editing continues after the user signs in again. */
const interrupted = new Map<string, Draft>();

/** Whether a colleague's edit has now replaced what was shown. */
export async function follow(draft: Draft, signal?: AbortSignal): Promise<boolean> {
  const followed = await draft.refresh(signal);
  if (followed) notifications.show({ id: "followed", message: useWords.now().followed });
  return followed;
}

/** The page's draft. While `following`, it takes on what colleagues save. */
export function useDraft(open: () => Draft, following: boolean) {
  const { edit } = useRights();
  const [address] = useState(location.pathname);
  const [draft] = useState(() => (edit && interrupted.get(address)) || open());

  useEffect(() => {
    if (edit && interrupted.delete(address)) draft.save();
    return () => {
      draft.close();
      if (draft.state().unsaved && !currentToken()) interrupted.set(address, draft);
    };
  }, [address, draft, edit]);

  useEffect(() => {
    if (!following) return;
    const ended = new AbortController();
    const timer = setInterval(() => follow(draft, ended.signal), REFRESH);
    return () => {
      clearInterval(timer);
      ended.abort();
    };
  }, [draft, following]);

  return [draft, useSyncExternalStore(draft.subscribe, draft.state)] as const;
}
