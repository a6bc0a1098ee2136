import { Box, Button } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { Rocket } from "lucide-react";
import { useId, useState } from "react";
import { useRights } from "../../../api/session";
import { Failed, Loading } from "../../../parts/states";
import { defineWords } from "../../../text/words";
import { Draft, fetchDraft, type Stored } from "../../editor/Draft";
import { LeaveGuard, SaveStatus } from "../../editor/Saving";
import { useDraft } from "../../editor/useDraft";
import { ProjectPage } from "../ProjectPage";
import { Publish } from "../Publish";
import { useProjectName } from "../project";
import { Board } from "./Board";

const ROUTE = "/api/v1/medallions/{name}/draft";

const useWords = defineWords({
  publish: ["Publish", "Publicar"],
});

export function Component() {
  const name = useProjectName();
  // Read once for each visit: from then on the `Draft` has the say.
  const opening = useQuery({
    queryKey: ["opening", name, useId()],
    queryFn: () => fetchDraft(name, ROUTE),
    gcTime: 0,
    staleTime: Infinity,
    structuralSharing: false,
  });
  if (opening.data) return <Editor key={name} name={name} stored={opening.data} />;
  return (
    <ProjectPage forDraft fill>
      <Box p="xl">{opening.error ? <Failed error={opening.error} retry={opening.refetch} /> : <Loading />}</Box>
    </ProjectPage>
  );
}

function Editor({ name, stored }: { name: string; stored: Stored }) {
  const t = useWords();
  const { edit } = useRights();
  const [dialog, setDialog] = useState<"saving" | "publish">();
  const [broken, setBroken] = useState(false);

  // The draft is not reloaded while its text is being corrected, or while a dialog is open.
  const [draft, state] = useDraft(() => new Draft(name, stored, ROUTE), !broken && !dialog);

  async function publish() {
    setDialog("saving");
    setDialog((await draft.save()) ? "publish" : undefined);
  }

  const actions = edit && (
    <>
      {!broken && <SaveStatus state={state} />}
      <Button
        leftSection={<Rocket size={16} aria-hidden />}
        loading={dialog === "saving"}
        disabled={broken || Boolean(state.theirs)}
        onClick={publish}
      >
        {t.publish}
      </Button>
    </>
  );
  return (
    <ProjectPage forDraft fill actions={actions}>
      <Board draft={draft} state={state} readOnly={!edit} broken={broken} onBroken={setBroken} />
      <LeaveGuard draft={draft} state={state} unread={broken} />
      {dialog === "publish" && <Publish what={state.stored} onClose={() => setDialog(undefined)} />}
    </ProjectPage>
  );
}
