/** The loading, empty and error states that every page has. */

import { Alert, Button, Center, Skeleton, Stack, Text, ThemeIcon, Title } from "@mantine/core";
import { notifications } from "@mantine/notifications";
import { CircleAlert, Inbox, type LucideIcon, SearchX } from "lucide-react";
import type { ReactNode } from "react";
import { ApiError } from "../api/client";
import { defineWords } from "../text/words";

const useWords = defineWords({
  loading: ["Loading", "Carregando"],
  failed: ["This could not be loaded", "Não foi possível carregar"],
  missing: ["Not found", "Não encontrado"],
  outdated: ["This may be out of date", "Estes dados podem estar desatualizados"],
  refused: ["That did not work", "Não deu certo"],
  unreachable: ["Duto does not answer. Check that it is running.", "O Duto não responde. Verifique se ele está no ar."],
  again: ["Try again", "Tentar de novo"],
});

export function errorText(error: unknown): string {
  if (!(error instanceof ApiError)) {
    return error instanceof TypeError && /fetch|load|network/i.test(error.message)
      ? useWords.now().unreachable
      : String(error instanceof Error ? error.message : error);
  }
  const problems = error.details.problems?.map((each) => [each.path, each.message].filter(Boolean).join(": "));
  return problems?.length ? problems.join("; ") : error.message;
}

/** Shows an error as a notification. It suits a mutation's `onError`. */
export function notifyError(error: unknown) {
  notifications.show({ color: "red", title: useWords.now().refused, message: errorText(error), autoClose: 10_000 });
}

export function Loading({ rows = 5 }: { rows?: number }) {
  const t = useWords();
  return (
    <Stack gap="xs" role="status" aria-label={t.loading} aria-busy>
      {Array.from({ length: rows }, (_, row) => row).map((row) => (
        <Skeleton key={row} height={40} opacity={1 - row / (rows + 1)} />
      ))}
    </Stack>
  );
}

type EmptyProps = { title: string; hint?: ReactNode; icon?: LucideIcon; colour?: string; children?: ReactNode };

export function Empty({ title, hint, icon: Icon = Inbox, colour = "gray", children }: EmptyProps) {
  return (
    <Center py={48} px="md">
      <Stack align="center" gap="xs" maw={520}>
        <ThemeIcon size={48} radius="xl" variant="light" color={colour}>
          <Icon size={24} aria-hidden />
        </ThemeIcon>
        <Title order={2} ta="center">
          {title}
        </Title>
        {hint && (
          <Text c="dimmed" size="sm" ta="center" style={{ overflowWrap: "anywhere" }}>
            {hint}
          </Text>
        )}
        {children}
      </Stack>
    </Center>
  );
}

export function Failed({ error, retry }: { error: unknown; retry?: () => void }) {
  const t = useWords();
  const missing = error instanceof ApiError && error.status === 404;
  return (
    <div role="alert">
      <Empty
        title={missing ? t.missing : t.failed}
        hint={errorText(error)}
        icon={missing ? SearchX : CircleAlert}
        colour={missing ? "gray" : "red"}
      >
        {retry && !missing && (
          <Button variant="default" onClick={() => retry()}>
            {t.again}
          </Button>
        )}
      </Empty>
    </div>
  );
}

type Query<T> = { data: T | undefined; error: unknown; refetch: () => unknown };

/** Draws a query's data. When a refresh fails, the last data stays, under a warning. */
export function Loaded<T>({ query, children }: { query: Query<T>; children: (data: T) => ReactNode }) {
  const t = useWords();
  if (query.data === undefined) return query.error ? <Failed error={query.error} retry={query.refetch} /> : <Loading />;
  return (
    <>
      {Boolean(query.error) && (
        <Alert color="yellow" title={t.outdated} icon={<CircleAlert aria-hidden />} mb="sm">
          {errorText(query.error)}
        </Alert>
      )}
      {children(query.data)}
    </>
  );
}
