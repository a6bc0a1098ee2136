import { Box, Button } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { ReactFlowProvider, useReactFlow } from "@xyflow/react";
import { FileCode, Rocket } from "lucide-react";
import { useId, useState } from "react";
import { useNavigate } from "react-router";
import { client, everyItem } from "../../api/client";
import { useRights } from "../../api/session";
import { FIT } from "../../graph/Graph";
import { PipelinePage, usePipeline, usePipelineName } from "../../parts/PipelinePage";
import { Failed, Loading } from "../../parts/states";
import { PublishDialog } from "../../publishing/PublishDialog";
import { defineWords } from "../../text/words";
import { Draft, fetchDraft, type Stored } from "./Draft";
import type { Document } from "./document";
import type { NodeType } from "./Palette";
import { LeaveGuard, SaveStatus } from "./Saving";
import { follow, useDraft } from "./useDraft";
import { Workbench } from "./Workbench";
import { YamlDialog } from "./YamlDialog";

const FREE_ID = "/api/v1/pipelines/{name}/next-node-id";

const useWords = defineWords({
  publish: ["Publish", "Publicar"],
});

export function EditorPage() {
  const name = usePipelineName();
  // Read once for each visit: from then on the `Draft` has the say.
  const opening = useQuery({
    queryKey: ["editor", name, useId()],
    queryFn: async () => {
      const [stored, types, free] = await Promise.all([
        fetchDraft(name),
        everyItem((query) => client.GET("/api/v1/node-types", { params: { query } })),
        client.GET(FREE_ID, { params: { path: { name } } }),
      ]);
      return { stored, types, freeId: free.data?.id ?? 1 };
    },
    gcTime: 0,
    staleTime: Infinity,
    structuralSharing: false,
  });
  if (opening.data) {
    return (
      <ReactFlowProvider key={name}>
        <Editor name={name} {...opening.data} />
      </ReactFlowProvider>
    );
  }
  return (
    <PipelinePage fill>
      <Box p="xl">{opening.error ? <Failed error={opening.error} retry={opening.refetch} /> : <Loading />}</Box>
    </PipelinePage>
  );
}

function Editor({ name, stored, types, freeId }: { name: string; stored: Stored; types: NodeType[]; freeId: number }) {
  const t = useWords();
  const { edit } = useRights();
  const navigate = useNavigate();
  const flow = useReactFlow();
  const [dialog, setDialog] = useState<"yaml" | "saving" | "publish">();
  const version = usePipeline().data?.version;
  const free = useQuery({
    queryKey: ["editor", name, "free id", version],
    queryFn: async () => (await client.GET(FREE_ID, { params: { path: { name } } })).data,
    enabled: Boolean(version),
    gcTime: 0,
  });

  // The draft is not reloaded under the YAML dialog, whose text would then replace an edit that it never showed.
  const [draft, state] = useDraft(() => new Draft(name, stored), dialog !== "yaml");

  async function publish() {
    setDialog("saving");
    // The plan is of the server's draft, so that must be the one on the canvas.
    setDialog((await draft.save()) && !(await follow(draft)) ? "publish" : undefined);
  }

  function replace(document: Document) {
    draft.replace(document);
    setDialog(undefined);
    requestAnimationFrame(() => flow.fitView(FIT));
  }

  const actions = (
    <>
      {edit && <SaveStatus state={state} />}
      <Button variant="default" leftSection={<FileCode size={16} aria-hidden />} onClick={() => setDialog("yaml")}>
        YAML
      </Button>
      {edit && (
        <Button
          leftSection={<Rocket size={16} aria-hidden />}
          loading={dialog === "saving"}
          disabled={Boolean(state.theirs)}
          onClick={publish}
        >
          {t.publish}
        </Button>
      )}
    </>
  );
  return (
    <PipelinePage fill actions={actions}>
      <Workbench
        {...{ draft, state, types }}
        freeId={free.data?.id ?? freeId}
        readOnly={!edit}
        covered={dialog !== undefined}
      />
      <LeaveGuard draft={draft} state={state} />
      {dialog === "yaml" && (
        <YamlDialog
          name={name}
          document={state.document}
          onReplace={edit ? replace : undefined}
          onClose={() => setDialog(undefined)}
        />
      )}
      <PublishDialog
        name={name}
        action={{ kind: "publish" }}
        opened={dialog === "publish"}
        onClose={() => setDialog(undefined)}
        onDone={() => navigate(`/pipelines/${name}`)}
      />
    </PipelinePage>
  );
}
