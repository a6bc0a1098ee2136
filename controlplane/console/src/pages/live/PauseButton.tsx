import { Button } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { Pause, Play } from "lucide-react";
import { client, queries } from "../../api/client";
import { usePipelineName } from "../../parts/PipelinePage";
import { notifyError } from "../../parts/states";
import { defineWords } from "../../text/words";

const useWords = defineWords({
  pause: ["Pause pipeline", "Pausar pipeline"],
  resume: ["Resume pipeline", "Retomar pipeline"],
  pauseNode: ["Pause node", "Pausar nó"],
  resumeNode: ["Resume node", "Retomar nó"],
});

export function refreshStatus() {
  return queries.invalidateQueries({ queryKey: ["get", "/api/v1/pipelines/{name}"] });
}

/** Pauses or resumes one node, or else the whole pipeline. It stays busy until the nodes have drained. */
export function PauseButton({ paused, node }: { paused: boolean; node?: number }) {
  const t = useWords();
  const name = usePipelineName();
  const whole = node === undefined;
  const change = useMutation({
    mutationFn: async (verb: "pause" | "resume") => {
      if (whole) await client.POST(`/api/v1/pipelines/{name}/${verb}`, { params: { path: { name } } });
      else await client.POST(`/api/v1/pipelines/{name}/nodes/{id}/${verb}`, { params: { path: { name, id: node } } });
    },
    onError: notifyError,
    onSettled: refreshStatus,
  });
  const verb = change.isPending ? change.variables : paused ? "resume" : "pause";
  const Icon = verb === "resume" ? Play : Pause;
  return (
    <Button
      variant={whole && verb === "resume" ? "filled" : "default"}
      size={whole ? "sm" : "xs"}
      leftSection={<Icon size={whole ? 16 : 14} aria-hidden />}
      loading={change.isPending}
      onClick={() => change.mutate(verb)}
    >
      {t[whole ? verb : (`${verb}Node` as const)]}
    </Button>
  );
}
