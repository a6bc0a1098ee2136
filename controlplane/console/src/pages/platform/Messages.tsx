/** A topic's message browser. */

import { Button, Group, Loader, Paper, Switch, Text } from "@mantine/core";
import { History, Radio } from "lucide-react";
import { type ReactNode, useState } from "react";
import { useLocation, useSearchParams } from "react-router";
import type { Schemas } from "../../api/client";
import { Empty, Loaded } from "../../parts/states";
import { useFormat } from "../../text/format";
import { defineWords } from "../../text/words";
import { MessageTable } from "./MessageTable";
import { isUnfinished, LIVE_MESSAGES, type Seek, useLive, usePage } from "./reading";
import { SeekForm, seekOf } from "./SeekForm";
import { Turn } from "./Turn";

const useWords = defineWords({
  follow: ["Follow live", "Acompanhar ao vivo"],
  older: ["Older", "Mais antigas"],
  newer: ["Newer", "Mais recentes"],
  newestFirst: ["Newest first", "Mais recentes primeiro"],
  oldestFirst: ["Oldest first", "Mais antigas primeiro"],
  none: ["No messages here", "Nenhuma mensagem aqui"],
  noneHint: [
    "Look from another place, or follow the topic to see them arrive.",
    "Busque a partir de outro ponto, ou acompanhe o tópico para vê-las chegar.",
  ],
  noKey: ["No message has this key", "Nenhuma mensagem tem esta chave"],
  noMoreKey: ["No later message has this key", "Nenhuma mensagem posterior tem esta chave"],
  noKeyYet: ["Nothing found so far", "Nada encontrado até agora"],
  left: [(count: string) => `${count} offsets left to search`, (count: string) => `Faltam ${count} offsets na busca`],
  stop: ["Stop", "Parar"],
  resume: ["Continue", "Continuar"],
  waiting: ["Waiting for messages", "Aguardando mensagens"],
  live: [
    (count: number) => `Live, newest first. The last ${count} are kept.`,
    (count: number) => `Ao vivo, mais recentes primeiro. Ficam as últimas ${count}.`,
  ],
  frozen: ["Not following any more.", "Acompanhamento interrompido."],
  skipped: ["Some came too fast to be shown.", "Algumas chegaram rápido demais para serem exibidas."],
  browse: ["Back to the pages", "Voltar às páginas"],
});

export function Messages({ topic }: { topic: Schemas["TopicDetail"] }) {
  const t = useWords();
  const [address, setAddress] = useSearchParams();
  const seek = seekOf(address);
  // Each seek is a new visit, even to the same address: it reads afresh, and ends the following.
  const visit = useLocation().key;
  const [live, setLive] = useState<{ visit: string; following: boolean }>();
  const isLive = live?.visit === visit;
  return (
    <>
      <Group justify="space-between" align="flex-end">
        <SeekForm key={String(address)} seek={seek} partitions={topic.partitions} onSeek={setAddress} />
        <Switch
          mb={8}
          label={t.follow}
          checked={isLive && live.following}
          onChange={(event) => setLive({ visit, following: event.target.checked })}
        />
      </Group>
      {isLive ? (
        <Live name={topic.name} seek={seek} following={live.following} onLeave={() => setLive(undefined)} />
      ) : (
        <Pages key={visit} name={topic.name} seek={seek} visit={visit} />
      )}
    </>
  );
}

function Pages({ name, seek, visit }: { name: string; seek: Seek; visit: string }) {
  const t = useWords();
  const format = useFormat();
  const [turns, setTurns] = useState<Seek[]>([]);
  const [searching, setSearching] = useState(true);
  const query = usePage(name, { ...seek, ...turns.at(-1) }, visit, searching);
  const byKey = seek.key != null;
  const newestFirst = !byKey && seek.offset == null && seek.time == null && seek.start !== "earliest";
  const page = query.data;
  const unfinished = isUnfinished(seek, page);
  const older = byKey ? turns.length > 0 && turns.slice(0, -1) : page?.previous != null && [{ before: page.previous }];
  const newer = page !== undefined &&
    page.remaining > 0 &&
    !unfinished && [...(byKey ? turns : []), { cursor: page.next }];
  const noKey = unfinished ? t.noKeyYet : turns.length ? t.noMoreKey : t.noKey;
  return (
    <Paper>
      <Bar>
        {unfinished && searching && <Loader size={14} aria-hidden />}
        <Text size="sm" c="dimmed" flex={1}>
          {unfinished ? t.left(format.number(page?.remaining)) : newestFirst ? t.newestFirst : t.oldestFirst}
        </Text>
        {unfinished && (
          <Button size="xs" variant="default" onClick={() => setSearching(!searching)}>
            {searching ? t.stop : t.resume}
          </Button>
        )}
        <Turn<Seek[]> to={older} onTurn={setTurns} label={t.older} />
        <Turn<Seek[]> to={newer} onTurn={setTurns} label={t.newer} />
      </Bar>
      <Loaded query={query}>
        {({ items }) => (
          <MessageTable messages={newestFirst ? items.toReversed() : items}>
            <Empty title={byKey ? noKey : t.none} hint={!byKey && t.noneHint} />
          </MessageTable>
        )}
      </Loaded>
    </Paper>
  );
}

type LiveProps = { name: string; seek: Seek; following: boolean; onLeave: () => void };

function Live({ name, seek, following, onLeave }: LiveProps) {
  const t = useWords();
  const query = useLive(name, seek, following);
  const Icon = following ? Radio : History;
  return (
    <Paper>
      <Bar>
        <Icon size={16} color={`var(--mantine-color-${following ? "anchor" : "dimmed"})`} aria-hidden />
        <Text size="sm" c="dimmed" flex={1}>
          {following ? t.live(LIVE_MESSAGES) : t.frozen} {query.data?.skipped && t.skipped}
        </Text>
        <Button size="xs" variant="default" onClick={onLeave}>
          {t.browse}
        </Button>
      </Bar>
      <Loaded query={query}>
        {({ items }) => (
          <MessageTable messages={items.toReversed()}>
            <Empty title={following ? t.waiting : t.none} icon={Icon} />
          </MessageTable>
        )}
      </Loaded>
    </Paper>
  );
}

function Bar({ children }: { children: ReactNode }) {
  return (
    <Group gap="xs" px="md" py={8} style={{ borderBottom: "1px solid var(--mantine-color-default-border)" }}>
      {children}
    </Group>
  );
}
