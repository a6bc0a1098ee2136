import { Alert, Box, Button, Flex } from "@mantine/core";
import { CircleAlert, PencilRuler } from "lucide-react";
import { Link, useSearchParams } from "react-router";
import { useRights } from "../../api/session";
import { PipelinePage, usePipeline } from "../../parts/PipelinePage";
import { Empty, Loaded } from "../../parts/states";
import { defineWords } from "../../text/words";
import type { Pipeline } from "./health";
import { LiveGraph } from "./LiveGraph";
import { NodePanel } from "./NodePanel";
import { PauseButton } from "./PauseButton";

const useWords = defineWords({
  draft: ["Nothing runs yet", "Nada em execução ainda"],
  publish: [
    "This pipeline is a draft. Once it is published, its nodes show here with their rate and lag.",
    "Esta pipeline é um rascunho. Depois de publicada, os nós aparecem aqui com a taxa e o atraso.",
  ],
  kafkaError: ["Kafka does not answer", "O Kafka não responde"],
  edit: ["Open the editor", "Abrir o editor"],
  view: ["See the draft", "Ver o rascunho"],
});

export function LivePage() {
  const t = useWords();
  const { edit } = useRights();
  const query = usePipeline();
  const published = query.data?.version ? query.data : undefined;
  const paused = Boolean(published?.nodes.every((node) => node.state === "paused"));
  return (
    <PipelinePage fill={Boolean(published)} actions={published && edit && <PauseButton paused={paused} />}>
      <Flex direction="column" h="100%">
        <Loaded query={query}>
          {(pipeline) =>
            pipeline.version ? (
              <Published key={pipeline.name} pipeline={pipeline} />
            ) : (
              <Empty title={t.draft} hint={t.publish} icon={PencilRuler}>
                <Button component={Link} to={`/pipelines/${pipeline.name}/edit`} mt="xs">
                  {edit ? t.edit : t.view}
                </Button>
              </Empty>
            )
          }
        </Loaded>
      </Flex>
    </PipelinePage>
  );
}

/** The address holds the open node and its tab, as `?node=2&tab=logs`. */
function Published({ pipeline }: { pipeline: Pipeline }) {
  const t = useWords();
  const [params, setParams] = useSearchParams();
  const node = pipeline.nodes.find(({ id }) => String(id) === params.get("node"));
  const tab = params.get("tab");
  const open = (node: string | null, tab: string | null) =>
    setParams(node === null ? {} : { node, ...(tab && { tab }) }, { replace: true });
  return (
    <>
      {pipeline.error && (
        <Alert color="red" icon={<CircleAlert aria-hidden />} title={t.kafkaError} mx="xl" my="xs" flex="none">
          {pipeline.error.replace(/^Kafka does not answer\. /, "")}
        </Alert>
      )}
      <Box flex={1} mih={0}>
        <LiveGraph pipeline={pipeline} selected={node && String(node.id)} onSelect={(id) => open(id, tab)} />
      </Box>
      {node && (
        <NodePanel
          key={node.id}
          node={node}
          tab={tab}
          onTab={(chosen) => open(String(node.id), chosen)}
          onClose={() => open(null, null)}
        />
      )}
    </>
  );
}
