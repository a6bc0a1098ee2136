import { api } from "./client";

export function useMe() {
  return api.useQuery("get", "/api/v1/me", {}, { staleTime: 60_000 });
}

/** What the signed-in token may do. A control that it may not use is left out, not disabled. */
export function useRights() {
  const me = useMe().data;
  return {
    /** False for a monitor, which has status and counts alone. */
    read: me !== undefined && me.role !== "monitor",
    edit: me?.role === "editor" || me?.role === "admin",
    admin: me?.role === "admin" && !me.workspaces,
    /** False for a token that is limited to medallion workspaces. */
    pipelines: me !== undefined && !me.workspaces,
  };
}
