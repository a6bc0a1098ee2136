import { Badge } from "@mantine/core";
import { useParams } from "react-router";
import { api } from "../api/client";
import { useRights } from "../api/session";
import { defineWords } from "../text/words";
import { Page, type PageProps } from "./Page";

const useWords = defineWords({
  pipelines: ["Pipelines", "Pipelines"],
  live: ["Live", "Ao vivo"],
  editor: ["Editor", "Editor"],
  draftTab: ["Draft", "Rascunho"],
  trial: ["Try", "Testar"],
  versions: ["Versions", "Versões"],
  draft: ["Draft", "Rascunho"],
  published: ["Published", "Publicada"],
  paused: ["Paused", "Pausada"],
});

export function usePipelineName(): string {
  return useParams().name ?? "";
}

/** The status of the pipeline in the address, kept fresh. */
export function usePipeline() {
  const params = { path: { name: usePipelineName() } };
  return api.useQuery("get", "/api/v1/pipelines/{name}", { params }, { refetchInterval: 2000 });
}

export function StateBadge({ state }: { state: "draft" | "published" }) {
  return <Badge color={state === "published" ? "teal" : "gray"}>{useWords()[state]}</Badge>;
}

/** The frame of each of a pipeline's pages. */
export function PipelinePage(props: Pick<PageProps, "actions" | "fill" | "children">) {
  const t = useWords();
  const name = usePipelineName();
  const pipeline = usePipeline().data;
  const { edit, read } = useRights();
  const home = `/pipelines/${encodeURIComponent(name)}`;
  const tabs = [
    { to: home, label: t.live },
    { to: `${home}/edit`, label: edit ? t.editor : t.draftTab },
    ...(edit ? [{ to: `${home}/try`, label: t.trial }] : []),
    { to: `${home}/versions`, label: t.versions },
  ];
  const badges = pipeline && (
    <>
      <StateBadge state={pipeline.state} />
      {pipeline.version && <Badge color="gray">v{pipeline.version}</Badge>}
      {pipeline.paused && <Badge color="yellow">{t.paused}</Badge>}
    </>
  );
  return (
    <Page
      title={name}
      parent={{ to: "/pipelines", label: t.pipelines }}
      badges={badges}
      tabs={read ? tabs : tabs.slice(0, 1)}
      {...props}
    />
  );
}
