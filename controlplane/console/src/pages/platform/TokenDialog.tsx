import { Button, Code, CopyButton, Group, Modal, Radio, Stack, TagsInput, Text, TextInput } from "@mantine/core";
import { useState } from "react";
import { api, type Schemas } from "../../api/client";
import { defineWords } from "../../text/words";
import { FormDialog } from "./dialogs";

export const useTokenWords = defineWords({
  add: ["New token", "Novo token"],
  name: ["Name", "Nome"],
  role: ["Role", "Papel"],
  workspaces: ["Workspaces", "Workspaces"],
  monitor: ["Monitor", "Monitor"],
  viewer: ["Viewer", "Leitor"],
  editor: ["Editor", "Editor"],
  admin: ["Admin", "Administrador"],
});

const useWords = defineWords({
  nameHint: [
    "Stands for its holder in versions and in the audit log.",
    "Identifica quem o usa nas versões e na auditoria.",
  ],
  nameRule: [
    "Up to 100 letters, digits and . @ - _, with no spaces, the first a letter or digit.",
    "Até 100 letras, dígitos e . @ - _, sem espaços, começando por letra ou dígito.",
  ],
  monitorHint: [
    "Reads status, counts and metrics, and no data. Give this to Prometheus.",
    "Lê estado, contagens e métricas, e nenhum dado. Use no Prometheus.",
  ],
  viewerHint: ["Also reads pipelines, messages and results.", "Também lê pipelines, mensagens e resultados."],
  editorHint: ["Also edits, publishes and sets secrets.", "Também edita, publica e define segredos."],
  adminHint: ["Also manages tokens and reads the audit log.", "Também gerencia tokens e lê a auditoria."],
  workspacesHint: [
    "Optional. The token then has only these workspaces' medallion projects and secrets, and no pipelines.",
    "Opcional. O token passa a ter só os projetos medallion e os segredos destes workspaces, e nenhuma pipeline.",
  ],
  workspaceRule: [
    "Up to 40 lower-case letters, digits, hyphens and underscores, the first a letter.",
    "Até 40 letras minúsculas, dígitos, hifens e sublinhados, começando por letra.",
  ],
  create: ["Create", "Criar"],
  made: [(name: string) => `Token of ${name}`, (name: string) => `Token de ${name}`],
  once: ["Copy it now. It is shown only this once.", "Copie agora. Ele só é exibido desta vez."],
  copy: ["Copy", "Copiar"],
  copied: ["Copied", "Copiado"],
  done: ["Done", "Concluir"],
});

const ROLES = ["monitor", "viewer", "editor", "admin"] as const;
const NAME = /^[\p{L}\p{N}_][\p{L}\p{N}_.@-]{0,99}$/u;
const WORKSPACE = /^[a-z][a-z0-9_-]{0,39}$/;
type Role = Schemas["TokenRequest"]["role"];

export function TokenDialog({ onCreated, onClose }: { onCreated: () => void; onClose: () => void }) {
  const t = { ...useTokenWords(), ...useWords() };
  const [name, setName] = useState("");
  const [role, setRole] = useState<Role>("viewer");
  const [chosen, setChosen] = useState<string[]>([]);
  const [typing, setTyping] = useState("");
  const create = api.useMutation("post", "/api/v1/tokens", { gcTime: 0, onSuccess: onCreated });
  if (create.data) return <ShownOnce made={create.data} onClose={onClose} />;

  const limitable = role === "viewer" || role === "editor";
  // A workspace that is typed and not yet entered counts: leaving it out would make a token without limits.
  const workspaces = limitable ? [...new Set([...chosen, typing.trim()])].filter(Boolean) : [];
  const badName = name !== "" && !NAME.test(name);
  const badWorkspace = !workspaces.every((workspace) => WORKSPACE.test(workspace));
  const body = { name, role, workspaces: workspaces.length ? workspaces : null };
  return (
    <FormDialog
      title={t.add}
      action={t.create}
      request={create}
      onSubmit={() => badName || badWorkspace || create.mutate({ body })}
      onClose={onClose}
    >
      <TextInput
        label={t.name}
        description={t.nameHint}
        required
        data-autofocus
        value={name}
        error={badName && t.nameRule}
        onChange={(event) => setName(event.target.value)}
      />
      <Radio.Group label={t.role} value={role} onChange={(value) => setRole(value as Role)}>
        <Stack gap="xs" mt={6}>
          {ROLES.map((each) => (
            <Radio key={each} value={each} label={t[each]} description={t[`${each}Hint`]} />
          ))}
        </Stack>
      </Radio.Group>
      {limitable && (
        <TagsInput
          label={t.workspaces}
          description={t.workspacesHint}
          splitChars={[",", " "]}
          value={chosen}
          onChange={setChosen}
          searchValue={typing}
          onSearchChange={setTyping}
          error={badWorkspace && t.workspaceRule}
        />
      )}
    </FormDialog>
  );
}

function ShownOnce({ made, onClose }: { made: Schemas["NewToken"]; onClose: () => void }) {
  const t = useWords();
  return (
    <Modal opened title={t.made(made.name)} onClose={onClose} closeOnClickOutside={false} withCloseButton={false}>
      <Stack>
        <Text size="sm">{t.once}</Text>
        <Code block style={{ userSelect: "all", whiteSpace: "pre-wrap", overflowWrap: "anywhere" }}>
          {made.token}
        </Code>
        <Group justify="flex-end" gap="xs">
          <Button variant="default" onClick={onClose}>
            {t.done}
          </Button>
          <CopyButton value={made.token}>
            {({ copied, copy }) => (
              <Button data-autofocus onClick={copy}>
                {copied ? t.copied : t.copy}
              </Button>
            )}
          </CopyButton>
        </Group>
      </Stack>
    </Modal>
  );
}
