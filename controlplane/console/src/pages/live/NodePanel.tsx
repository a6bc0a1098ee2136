import { Alert, Badge, Box, Button, CloseButton, Group, Tabs, Text, ThemeIcon, Title } from "@mantine/core";
import { CircleAlert, RotateCcw } from "lucide-react";
import { lazy, Suspense, useState } from "react";
import { useRights } from "../../api/session";
import { lookOf } from "../../graph/nodeTypes";
import { usePipeline, usePipelineName } from "../../parts/PipelinePage";
import { Loading } from "../../parts/states";
import { PublishDialog } from "../../publishing/PublishDialog";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";
import { DeadLetters } from "./dead-letters/DeadLetters";
import { Events } from "./Events";
import { HealthMark, healthOf, type Node } from "./health";
import classes from "./Live.module.css";
import { Logs } from "./Logs";
import { Endpoint, ReplayBar, RetainedLog } from "./NodeFacts";
import { PauseButton, refreshStatus } from "./PauseButton";
import { mayBeMirror, Verification, VerificationMark } from "./Verification";

const Charts = lazy(async () => ({ default: (await import("./Charts")).Charts }));

const useWords = defineWords({
  node: [(id: number) => `Node n${id}`, (id: number) => `Nó n${id}`],
  charts: ["Charts", "Gráficos"],
  logs: ["Logs", "Logs"],
  events: ["Scaling and events", "Escala e eventos"],
  "dead-letters": ["Dead letters", "Mensagens rejeitadas"],
  verification: ["Verification", "Verificação"],
  reload: ["Reload from the beginning", "Recarregar desde o início"],
  close: ["Close the node", "Fechar o nó"],
  group: ["Group", "Grupo"],
  stalled: [(time: string) => `No progress for ${time}`, (time: string) => `Sem progresso há ${time}`],
});

const TABS = { charts: Charts, logs: Logs, events: Events, "dead-letters": DeadLetters, verification: Verification };
const TAB_NAMES = Object.keys(TABS) as (keyof typeof TABS)[];

type Props = { node: Node; tab: string | null; onTab: (tab: string | null) => void; onClose: () => void };

export function NodePanel({ node, tab, onTab, onClose }: Props) {
  const t = useWords();
  const format = useFormat();
  const { edit, read } = useRights();
  const { error: kafkaError, nodes = [] } = usePipeline().data ?? {};
  const offered = TAB_NAMES.filter((each) => each !== "verification" || mayBeMirror(node, nodes));
  const tabs = read ? offered : offered.slice(0, 1);
  const name = usePipelineName();
  const [reloading, setReloading] = useState(false);
  const look = lookOf(node.type);
  const current = tabs.find((each) => each === tab) ?? "charts";
  const Content = TABS[current];
  const stall = node.stalled && t.stalled(format.duration(node.stalled_seconds));
  const troubles = [stall, node.error !== kafkaError && node.error, node.warning].filter(Boolean).join("\n");
  return (
    <section className={classes.panel} aria-label={t.node(node.id)}>
      <Group px="xl" pt="sm" pb={4} justify="space-between" wrap="nowrap">
        <Group gap="sm" wrap="nowrap" miw={0}>
          <ThemeIcon variant="light" color={look.colour}>
            <look.icon size={16} aria-hidden />
          </ThemeIcon>
          <Title order={2} lineClamp={1}>
            n{node.id} · {node.label || look.name}
          </Title>
          <HealthMark health={healthOf(node, kafkaError)} />
          {node.endpoint && <Endpoint url={node.endpoint} />}
          {node.retained_bytes != null && <RetainedLog bytes={node.retained_bytes} />}
          {node.group && (
            <Text size="xs" c="dimmed" truncate>
              {t.group}{" "}
              <Text span inherit ff="monospace">
                {node.group}
              </Text>
            </Text>
          )}
        </Group>
        <Group gap="xs" wrap="nowrap" flex="none">
          {edit && <PauseButton node={node.id} paused={node.state === "paused"} />}
          {edit && node.group && (
            <Button
              variant="default"
              size="xs"
              leftSection={<RotateCcw size={14} aria-hidden />}
              onClick={() => setReloading(true)}
            >
              {t.reload}
            </Button>
          )}
          <CloseButton aria-label={t.close} onClick={onClose} />
        </Group>
      </Group>
      {troubles && (
        <Alert
          color={node.state === "failing" ? "red" : "yellow"}
          icon={<CircleAlert aria-hidden />}
          mx="xl"
          my={4}
          py={6}
          flex="none"
        >
          <Text size="sm" mah={64} style={{ whiteSpace: "pre-wrap", overflowWrap: "anywhere", overflowY: "auto" }}>
            {troubles}
          </Text>
        </Alert>
      )}
      <Tabs value={current} onChange={onTab} flex={1} mih={0} display="flex" style={{ flexDirection: "column" }}>
        <Box pos="relative">
          <Tabs.List px="xl">
            {tabs.map((each) => (
              <Tabs.Tab
                key={each}
                value={each}
                rightSection={
                  each === "dead-letters" && node.dead_letters ? (
                    <Badge color="red" size="sm">
                      {format.number(node.dead_letters)}
                    </Badge>
                  ) : each === "verification" && node.verification ? (
                    <VerificationMark last={node.verification} />
                  ) : undefined
                }
              >
                {t[each]}
              </Tabs.Tab>
            ))}
          </Tabs.List>
          <Box
            pos="absolute"
            right="var(--mantine-spacing-xl)"
            bottom={8}
            miw={node.replay?.finished ? 0 : 280}
            maw="42%"
          >
            <ReplayBar node={node} />
          </Box>
        </Box>
        <Tabs.Panel key={current} value={current} className={classes.tab}>
          <Suspense fallback={<Loading />}>
            <Content name={name} node={node} />
          </Suspense>
        </Tabs.Panel>
      </Tabs>
      {edit && (
        <PublishDialog
          name={name}
          action={{ kind: "replay", node: node.id }}
          opened={reloading}
          onClose={() => setReloading(false)}
          onDone={() => {
            setReloading(false);
            refreshStatus();
          }}
        />
      )}
    </section>
  );
}
