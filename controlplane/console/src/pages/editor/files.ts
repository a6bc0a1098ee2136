/** A draft as a YAML file. The server reads and writes the YAML, so it means here what it means to `duto publish`. */

import { client } from "../../api/client";
import { readJson, writeJson } from "../../text/digits";
import { defineWords } from "../../text/words";
import { type Document, isMapping, nodesOf } from "./document";

const MOST_BYTES = 1024 * 1024;

const useWords = defineWords({
  large: ["A pipeline's file holds up to 1 MiB.", "O arquivo de uma pipeline pode ter até 1 MiB."],
  noNodes: ["This is not a pipeline: it has no list of nodes.", "Isto não é uma pipeline: falta a lista nodes."],
  file: [
    (id: number, file: string) =>
      `n${id} keeps its code in ${file}, which a browser cannot open. Paste the code as its source, or publish the folder with duto publish.`,
    (id: number, file: string) =>
      `O código de n${id} está em ${file}, que o navegador não pode abrir. Cole o código em source ou publique a pasta com duto publish.`,
  ],
});

export async function convert(content: Blob, kind: "json" | "yaml"): Promise<{ document: Document; yaml: string }> {
  if (content.size > MOST_BYTES) throw new Error(useWords.now().large);
  const { data } = await client.POST("/api/v1/documents/convert", {
    body: {},
    bodySerializer: () => content,
    headers: { "Content-Type": `application/${kind}` },
    parseAs: "text",
  });
  return readJson(data ?? "");
}

export async function toYaml(document: Document): Promise<string> {
  return (await convert(new Blob([writeJson(document)]), "json")).yaml;
}

/** The draft that the YAML gives to the pipeline `name`, whichever pipeline it was written for. */
export async function fromYaml(name: string, yaml: string): Promise<Document> {
  const t = useWords.now();
  const { document } = await convert(new Blob([yaml]), "yaml");
  if (!Array.isArray(document.nodes)) throw new Error(t.noNodes);
  for (const { id, config } of nodesOf(document)) {
    const source = config?.source;
    if (isMapping(source) && typeof source.file === "string") throw new Error(t.file(id, source.file));
  }
  return Object.assign({ name }, document, { name });
}

export function download(file: string, text: string) {
  const href = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement("a"), { href, download: file }).click();
  URL.revokeObjectURL(href);
}

/** Downloads the draft. If the server is unreachable, it is saved as JSON, which can be imported as well. */
export async function exportDraft(name: string, draft: Document) {
  const yaml = await toYaml(draft).catch(() => undefined);
  download(`${name}.${yaml ? "yaml" : "json"}`, yaml ?? writeJson(draft));
}
