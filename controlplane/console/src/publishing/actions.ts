/** The three ways to make a new version. Each has a plan, and takes the same consent. */

import { client, type Schemas } from "../api/client";

export type Action = { kind: "publish" } | { kind: "rollback"; version: number } | { kind: "replay"; node: number };

/** `suffix` is a replay's new group suffix; without one, the server picks the next. */
export type Intent = { name: string; action: Action; suffix?: string };

async function body<T>(answer: Promise<{ data?: T }>): Promise<T> {
  return (await answer).data as T;
}

export function askPlan({ name, action, suffix }: Intent): Promise<Schemas["Plan"]> {
  switch (action.kind) {
    case "publish":
      return body(client.GET("/api/v1/pipelines/{name}/plan", { params: { path: { name } } }));
    case "rollback": {
      const params = { path: { name, n: action.version } };
      return body(client.GET("/api/v1/pipelines/{name}/versions/{n}/plan", { params }));
    }
    case "replay": {
      const params = { path: { name, id: action.node }, query: { group_suffix: suffix } };
      return body(client.GET("/api/v1/pipelines/{name}/nodes/{id}/replay/plan", { params }));
    }
  }
}

export function carryOut(
  { name, action, suffix }: Intent,
  consent: Schemas["PublishOptions"],
): Promise<{ version: number }> {
  switch (action.kind) {
    case "publish":
      return body(client.POST("/api/v1/pipelines/{name}/publish", { params: { path: { name } }, body: consent }));
    case "rollback": {
      const params = { path: { name, n: action.version } };
      return body(client.POST("/api/v1/pipelines/{name}/versions/{n}/publish", { params, body: consent }));
    }
    case "replay": {
      const request = { params: { path: { name, id: action.node } }, body: { ...consent, group_suffix: suffix } };
      return body(client.POST("/api/v1/pipelines/{name}/nodes/{id}/replay", request));
    }
  }
}
