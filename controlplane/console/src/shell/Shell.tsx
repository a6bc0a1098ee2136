import { ActionIcon, AppShell, Box, Divider, Group, NavLink, Stack, Text, Tooltip } from "@mantine/core";
import { KeyRound, Layers, LockKeyhole, LogOut, type LucideIcon, Rows3, ScrollText, Workflow } from "lucide-react";
import { Navigate, Outlet, NavLink as RouterLink, useLocation, useNavigate } from "react-router";
import { useMe, useRights } from "../api/session";
import { useToken } from "../api/token";
import { Failed, Loading } from "../parts/states";
import { defineWords } from "../text/words";
import logo from "./logo.svg";
import { Preferences } from "./Preferences";
import classes from "./Shell.module.css";

const useWords = defineWords({
  pipelines: ["Pipelines", "Pipelines"],
  medallion: ["Medallion", "Medallion"],
  platform: ["Platform", "Plataforma"],
  topics: ["Topics", "Tópicos"],
  secrets: ["Secrets", "Segredos"],
  tokens: ["Tokens", "Tokens"],
  audit: ["Audit log", "Auditoria"],
  signOut: ["Sign out", "Sair"],
  skip: ["Skip to the content", "Ir para o conteúdo"],
  monitor: ["Monitor", "Monitor"],
  viewer: ["Viewer", "Leitor"],
  editor: ["Editor", "Editor"],
  admin: ["Admin", "Administrador"],
});

export function Shell() {
  const { pathname, search } = useLocation();
  return useToken() ? <SignedIn /> : <Navigate to="/sign-in" state={{ from: pathname + search }} replace />;
}

export function Home() {
  return <Navigate to={useRights().pipelines ? "/pipelines" : "/medallions"} replace />;
}

function SignedIn() {
  const t = useWords();
  const me = useMe();
  const rights = useRights();
  const navigate = useNavigate();
  if (!me.data) return <Box p="xl">{me.error ? <Failed error={me.error} retry={me.refetch} /> : <Loading />}</Box>;
  return (
    <AppShell navbar={{ width: 188, breakpoint: 0 }}>
      <a href="#content" className={classes.skip}>
        {t.skip}
      </a>
      <AppShell.Navbar p="xs">
        <Group gap="xs" p="xs" mb="xs">
          <img src={logo} alt="" width={28} height={28} />
          <Text fw={700} size="lg">
            Duto
          </Text>
        </Group>
        <Stack gap={2} flex={1}>
          {rights.pipelines && <Item to="/pipelines" label={t.pipelines} icon={Workflow} />}
          {rights.read && <Item to="/medallions" label={t.medallion} icon={Layers} />}
          <Text size="xs" fw={600} c="dimmed" px="sm" mt="md" mb={4}>
            {t.platform}
          </Text>
          {rights.pipelines && <Item to="/platform/topics" label={t.topics} icon={Rows3} />}
          {rights.read && <Item to="/platform/secrets" label={t.secrets} icon={LockKeyhole} />}
          {rights.admin && <Item to="/platform/tokens" label={t.tokens} icon={KeyRound} />}
          {rights.admin && <Item to="/platform/audit" label={t.audit} icon={ScrollText} />}
        </Stack>
        <Stack gap="xs" p={6}>
          <Preferences />
          <Divider />
          <Group justify="space-between" wrap="nowrap" gap="xs">
            <Box miw={0}>
              <Text size="sm" fw={500} truncate>
                {me.data.name}
              </Text>
              <Text size="xs" c="dimmed">
                {t[me.data.role]}
              </Text>
            </Box>
            <Tooltip label={t.signOut}>
              <ActionIcon variant="subtle" color="gray" aria-label={t.signOut} onClick={() => navigate("/sign-out")}>
                <LogOut size={18} aria-hidden />
              </ActionIcon>
            </Tooltip>
          </Group>
        </Stack>
      </AppShell.Navbar>
      <AppShell.Main id="content" tabIndex={-1} className={classes.main}>
        <Outlet />
      </AppShell.Main>
    </AppShell>
  );
}

function Item({ to, label, icon: Icon }: { to: string; label: string; icon: LucideIcon }) {
  const icon = <Icon size={18} aria-hidden />;
  return <NavLink component={RouterLink} to={to} label={label} leftSection={icon} className={classes.item} />;
}
