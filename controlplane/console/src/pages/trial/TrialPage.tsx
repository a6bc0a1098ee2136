import { Alert, Button, Stack } from "@mantine/core";
import { CircleAlert, FlaskConical, Lock } from "lucide-react";
import { Link } from "react-router";
import { ApiError, api } from "../../api/client";
import { useRights } from "../../api/session";
import { PipelinePage, usePipelineName } from "../../parts/PipelinePage";
import { Empty, Loaded, Loading } from "../../parts/states";
import { defineWords } from "../../text/words";
import { problemsOf, Refusal } from "./Refusal";
import { Results } from "./Results";
import { readable } from "./readable";
import { TrialForm } from "./TrialForm";

const useWords = defineWords({
  idle: ["See what the draft would change", "Veja o que o rascunho mudaria"],
  about: [
    "The draft's Transforms and the published ones run on the same messages. Nothing is written to a topic or a destination, but a function's own effects do happen, such as a request that it sends.",
    "As transformações do rascunho e as publicadas rodam sobre as mesmas mensagens. Nada é gravado em tópicos ou destinos, mas os efeitos da própria função acontecem, como uma requisição que ela envie.",
  ],
  nothing: ["No messages to try", "Não há mensagens para testar"],
  noRecent: ["The topics are empty. Paste some messages instead.", "Os tópicos estão vazios. Cole algumas mensagens."],
  noDead: ["The Transforms have no dead letters.", "As transformações não têm mensagens rejeitadas."],
  failed: ["The draft could not be tried", "Não foi possível testar o rascunho"],
  edit: ["Open the editor", "Abrir o editor"],
  forbidden: ["Only an editor can try a draft", "Só um editor pode testar um rascunho"],
});

export function TrialPage() {
  const t = useWords();
  const name = usePipelineName();
  return (
    <PipelinePage>
      {useRights().edit ? <Trying key={name} name={name} /> : <Empty title={t.forbidden} icon={Lock} />}
    </PipelinePage>
  );
}

function Trying({ name }: { name: string }) {
  const t = useWords();
  const params = { path: { name } };
  const draft = api.useQuery("get", "/api/v1/pipelines/{name}/draft", { params }, { gcTime: 0 });
  const trial = api.useMutation("post", "/api/v1/pipelines/{name}/try");
  const error: unknown = trial.error;
  return (
    <Loaded query={draft}>
      {({ nodes }) => (
        <Stack>
          <TrialForm
            topics={readable(nodes)}
            running={trial.isPending}
            onRun={(body) => trial.mutate({ params, body })}
          />
          {trial.isIdle && <Empty title={t.idle} hint={t.about} icon={FlaskConical} />}
          {trial.isPending && <Loading />}
          {error instanceof ApiError && error.details.code === "no_messages" ? (
            <Empty title={t.nothing} hint={trial.variables?.body?.dead_letters ? t.noDead : t.noRecent} />
          ) : (
            trial.isError && <Refused name={name} error={error} />
          )}
          {trial.data && <Results trial={trial.data} />}
        </Stack>
      )}
    </Loaded>
  );
}

function Refused({ name, error }: { name: string; error: unknown }) {
  const t = useWords();
  return (
    <Alert color="red" title={t.failed} icon={<CircleAlert aria-hidden />}>
      <Refusal error={error} />
      {problemsOf(error).some((each) => each.node != null) && (
        <Button component={Link} to={`/pipelines/${encodeURIComponent(name)}/edit`} variant="default" size="xs" mt="xs">
          {t.edit}
        </Button>
      )}
    </Alert>
  );
}
