/** Documents to start from. Each lacks only a name, and can be published once its secrets exist. */

import { Group, Stack, Text, ThemeIcon } from "@mantine/core";
import { ArrowRight, SquareDashed } from "lucide-react";
import { Fragment } from "react";
import { lookOf } from "../../graph/nodeTypes";
import { defineWords } from "../../text/words";
import api from "./templates/api.yaml?raw";
import file from "./templates/file.yaml?raw";
import mysql from "./templates/mirror-mysql.yaml?raw";
import postgres from "./templates/mirror-postgres.yaml?raw";
import sqlserver from "./templates/mirror-sqlserver.yaml?raw";
import orders from "./templates/orders.yaml?raw";
import schedule from "./templates/schedule.yaml?raw";
import webhook from "./templates/webhook.yaml?raw";

const useTitles = defineWords({
  blank: ["Blank", "Em branco"],
  webhook: ["Webhook to tables", "Webhook para tabelas"],
  file: ["File to a table", "Arquivo para tabela"],
  api: ["API to S3", "API para S3"],
  orders: ["Receive orders", "Receber pedidos"],
  schedule: ["Run on a schedule", "Executar com agendamento"],
  mirror: ["Mirror a database", "Espelhar um banco"],
});

const useHints = defineWords({
  blank: ["An empty canvas, to draw on.", "Uma tela vazia, para desenhar."],
  webhook: [
    "A signed webhook fills tables of orders and items, and SQL drops the test orders.",
    "Um webhook assinado alimenta as tabelas de pedidos e itens, e o SQL descarta os testes.",
  ],
  file: [
    "Each CSV file that arrives on SFTP is typed by SQL and loaded into PostgreSQL.",
    "Cada CSV que chega ao SFTP é tipado pelo SQL e carregado no PostgreSQL.",
  ],
  api: [
    "A paged API is polled, and its new rows go to S3 as Parquet.",
    "Uma API paginada é consultada, e as linhas novas vão para o S3 em Parquet.",
  ],
  orders: [
    "Orders come by HTTP, Go checks them, and PostgreSQL keeps the latest of each.",
    "Os pedidos chegam por HTTP, o Go os confere e o PostgreSQL guarda o mais recente de cada um.",
  ],
  schedule: [
    "Every minute, a Python function makes a row for PostgreSQL.",
    "A cada minuto, uma função Python gera uma linha para o PostgreSQL.",
  ],
  mirror: [
    "Tables of PostgreSQL, MySQL or SQL Server go to PostgreSQL, with each change.",
    "Tabelas do PostgreSQL, MySQL ou SQL Server vão para o PostgreSQL, com cada alteração.",
  ],
});

const useWords = defineWords({ needs: ["Secrets:", "Segredos:"] });

const MIRRORS = { PostgreSQL: postgres, MySQL: mysql, "SQL Server": sqlserver };
export type Source = keyof typeof MIRRORS;
export const SOURCES = Object.keys(MIRRORS) as Source[];

const TEMPLATES = { blank: "nodes: []\n", webhook, file, api, orders, schedule, mirror: postgres };
export type Template = keyof typeof TEMPLATES;
export const TEMPLATE_NAMES = Object.keys(TEMPLATES) as Template[];

/** `source` is the database that the mirror reads. */
export function templateText(template: Template, source?: Source): string {
  return template === "mirror" && source ? MIRRORS[source] : TEMPLATES[template];
}

function captured(text: string, pattern: RegExp) {
  return Array.from(text.matchAll(pattern), (match) => match[1] ?? "");
}

export function TemplateSummary({ template, source }: { template: Template; source?: Source }) {
  const t = useWords();
  const text = templateText(template, source);
  const types = captured(text, /^ {4}type: (\S+)/gm);
  const secrets = captured(text, /\{ secret: (\S+) \}/g);
  const looks = types.length ? types.map(lookOf) : [{ name: "", icon: SquareDashed, colour: "gray" }];
  return (
    <Stack gap={4} p="md" h="100%" ta="left">
      <Group gap={6} mb={6} aria-hidden>
        {looks.map(({ name, icon: Icon, colour }, index) => (
          <Fragment key={name}>
            {index > 0 && <ArrowRight size={14} color="var(--mantine-color-dimmed)" />}
            <ThemeIcon variant="light" color={colour} size={30} title={name}>
              <Icon size={16} />
            </ThemeIcon>
          </Fragment>
        ))}
      </Group>
      <Text size="sm" fw={600}>
        {useTitles()[template]}
      </Text>
      <Text size="sm" c="dimmed" flex={1}>
        {useHints()[template]}
      </Text>
      {secrets.length > 0 && (
        <Text size="xs" c="dimmed" mt={4}>
          {t.needs}{" "}
          <Text span inherit ff="monospace">
            {secrets.join(", ")}
          </Text>
        </Text>
      )}
    </Stack>
  );
}
