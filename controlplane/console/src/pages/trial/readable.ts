import { isMapping } from "../../forms/schema";
import { kindOf } from "../../graph/nodeTypes";

/** Where messages may be read or enter: each node that has topics, and the topics of one that has routes. */
export function readable(nodes: unknown): string[] {
  const names = (Array.isArray(nodes) ? nodes : [])
    .filter(isMapping)
    .filter(({ type }) => kindOf(String(type)) !== "output")
    .flatMap(({ id, config, topic }) => {
      const routes = isMapping(config) ? routesOf(config.routes) : [];
      const suffixes = routes.length ? [(isMapping(topic) && topic.suffix) || "out", ...routes] : [];
      return [`n${id}`, ...suffixes.map((suffix) => `n${id}-${suffix}`)];
    });
  return [...new Set(names)];
}

/** A function lists its routes, and a SQL Transform gives each a query. */
function routesOf(routes: unknown): unknown[] {
  return Array.isArray(routes) ? routes : isMapping(routes) ? Object.keys(routes) : [];
}
