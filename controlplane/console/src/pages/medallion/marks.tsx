/** How layers, states, staleness and drift look, wherever they are shown. */

import { Anchor, Badge, Group, Loader, Text, ThemeIcon, Tooltip, VisuallyHidden } from "@mantine/core";
import { Ban, Check, CircleDashed, Clock, Gem, Inbox, ListChecks, Minus, Play, TriangleAlert, X } from "lucide-react";
import { Fragment } from "react";
import { Link } from "react-router";
import type { Schemas } from "../../api/client";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";

export const useStateWords = defineWords({
  queued: ["Queued", "Na fila"],
  pending: ["Waiting", "Aguardando"],
  running: ["Running", "Executando"],
  began: ["Started", "Iniciada"],
  succeeded: ["Succeeded", "Concluída"],
  failed: ["Failed", "Falhou"],
  blocked: ["Blocked", "Bloqueada"],
  skipped: ["Skipped", "Ignorada"],
});

const useWords = defineWords({
  stale: ["Stale", "Desatualizado"],
  since: [(time: string) => `Since ${time}`, (time: string) => `Desde ${time}`],
  info: ["New columns", "Novas colunas"],
  atencao: ["Attention", "Atenção"],
  quebra: ["Broken", "Quebra"],
  infoWhy: ["Its source has gained columns.", "A fonte ganhou colunas."],
  atencaoWhy: ["A column of its source is gone, or has another type.", "Uma coluna da fonte sumiu ou mudou de tipo."],
  quebraWhy: ["It is built from a source whose columns have changed.", "Vem de uma fonte cujas colunas mudaram."],
});

export const LAYERS = {
  bronze: { title: "Bronze", icon: Inbox, colour: "orange" },
  silver: { title: "Silver", icon: ListChecks, colour: "gray" },
  gold: { title: "Gold", icon: Gem, colour: "yellow" },
};
export type Layer = keyof typeof LAYERS;

/** Splits a name like `silver:vendas`. */
export function partsOf(name: string) {
  const colon = name.indexOf(":");
  return { layer: name.slice(0, colon) as Layer, table: name.slice(colon + 1) };
}

const STATES = {
  queued: { colour: "gray", icon: Clock },
  pending: { colour: "gray", icon: CircleDashed },
  running: { colour: "blue", icon: null },
  succeeded: { colour: "teal", icon: Check },
  failed: { colour: "red", icon: X },
  blocked: { colour: "orange", icon: Ban },
  skipped: { colour: "gray", icon: Minus },
};
export type State = keyof typeof STATES;

function StateIcon({ state, size }: { state: State; size: number }) {
  const Icon = STATES[state].icon;
  return Icon ? <Icon size={size} strokeWidth={2.5} aria-hidden /> : <Loader size={size} color="blue" aria-hidden />;
}

/** In a record of the `past`, `running` says that something began. */
export function StateBadge({ state, past }: { state: State; past?: boolean }) {
  const began = past && state === "running";
  return (
    <Badge
      color={STATES[state].colour}
      leftSection={began ? <Play size={12} aria-hidden /> : <StateIcon state={state} size={12} />}
      miw="max-content"
    >
      {useStateWords()[began ? "began" : state]}
    </Badge>
  );
}

export function Steps({ label, steps }: { label: string; steps: { label: string; state: State }[] }) {
  const states = useStateWords();
  return (
    <Group component="ol" aria-label={label} gap="xs" wrap="nowrap" m={0} p={0}>
      {steps.map((step, index) => (
        <Fragment key={step.label}>
          {index > 0 && (
            <li
              aria-hidden
              style={{
                flex: "1 1 12px",
                height: 1,
                listStyle: "none",
                background: "var(--mantine-color-default-border)",
              }}
            />
          )}
          <Group component="li" gap={6} wrap="nowrap" title={states[step.state]}>
            <ThemeIcon size={22} radius="xl" variant="light" color={STATES[step.state].colour}>
              <StateIcon state={step.state} size={13} />
            </ThemeIcon>
            <Text size="sm" fw={500} c={step.state === "pending" ? "dimmed" : undefined}>
              {step.label}
              <VisuallyHidden>: {states[step.state]}</VisuallyHidden>
            </Text>
          </Group>
        </Fragment>
      ))}
    </Group>
  );
}

export function TaskName({ name, to, heading }: { name: string; to?: string; heading?: boolean }) {
  const { icon: Icon, colour } = LAYERS[partsOf(name).layer];
  return (
    <Group gap="xs" wrap="nowrap">
      <ThemeIcon size={24} variant="light" color={colour}>
        <Icon size={14} aria-hidden />
      </ThemeIcon>
      {to ? (
        <Anchor component={Link} to={to} ff="monospace" size="sm">
          {name}
        </Anchor>
      ) : (
        <Text
          component={heading ? "h2" : "p"}
          ff="monospace"
          size={heading ? "md" : "sm"}
          fw={heading ? 600 : undefined}
        >
          {name}
        </Text>
      )}
    </Group>
  );
}

function Mark({ label, why, colour, icon: Icon }: { label: string; why: string; colour: string; icon: typeof Clock }) {
  return (
    <Tooltip label={why} multiline maw={380}>
      <Badge color={colour} leftSection={<Icon size={12} aria-hidden />} tabIndex={0} miw="max-content">
        {label}
      </Badge>
    </Tooltip>
  );
}

export function StaleBadge({ stale }: { stale?: { since: string; reason?: string } | null }) {
  const t = useWords();
  const format = useFormat();
  if (!stale) return null;
  const why = [t.since(format.time(stale.since)), stale.reason].filter(Boolean).join(": ");
  return <Mark label={t.stale} why={why} colour="orange" icon={Clock} />;
}

export function DriftBadge({ drift }: { drift: Pick<Schemas["Drift"], "severity"> & { causes?: string[] } }) {
  const t = useWords();
  if (!drift.severity || drift.severity === "ok") return null;
  const colour = { info: "blue", atencao: "orange", quebra: "red" }[drift.severity];
  const why = [t[`${drift.severity}Why`], drift.causes?.join(", ")].filter(Boolean).join(" ");
  return <Mark label={t[drift.severity]} why={why} colour={colour} icon={TriangleAlert} />;
}
