/** How each node type is shown. A third party's gets its kind's icon, and a name made from its own. */

import {
  ArrowRightFromLine,
  ArrowRightToLine,
  Clock,
  Cloud,
  CloudDownload,
  Code,
  Cylinder,
  Database,
  DatabaseZap,
  FileSpreadsheet,
  FolderSync,
  FolderUp,
  Globe,
  type LucideIcon,
  Puzzle,
  Rows3,
  Search,
  Sigma,
  Snowflake,
  SquareFunction,
  TableProperties,
} from "lucide-react";
import { defineWords } from "../text/words";

export const KINDS = ["input", "transform", "output"] as const;
export type Kind = (typeof KINDS)[number];

export const useKindNames = defineWords({
  input: ["Input", "Entrada"],
  transform: ["Transform", "Transformação"],
  output: ["Output", "Saída"],
});

/** The names that are common words. The others are the same in both languages. */
const translated = defineWords({ Files: ["Files", "Arquivos"] });

const BY_KIND: Record<Kind, { icon: LucideIcon; colour: string }> = {
  input: { icon: ArrowRightFromLine, colour: "blue" },
  transform: { icon: Puzzle, colour: "violet" },
  output: { icon: ArrowRightToLine, colour: "teal" },
};

const KNOWN = new Map<string, [string, LucideIcon]>([
  ["http", ["HTTP", Globe]],
  ["cron", ["Cron", Clock]],
  ["files", ["Files", FileSpreadsheet]],
  ["api", ["API", CloudDownload]],
  ["kafka", ["Kafka", Rows3]],
  ["postgres_cdc", ["PostgreSQL CDC", DatabaseZap]],
  ["mysql_cdc", ["MySQL CDC", DatabaseZap]],
  ["sqlserver_cdc", ["SQL Server CDC", DatabaseZap]],
  ["sql", ["SQL", TableProperties]],
  ["go", ["Go", SquareFunction]],
  ["python", ["Python", Code]],
  ["faust", ["Faust", Sigma]],
  ["sftp", ["SFTP", FolderUp]],
  ["smb", ["SMB", FolderSync]],
  ["elasticsearch", ["Elasticsearch", Search]],
  ["gcs", ["Cloud Storage", Cloud]],
  ["s3", ["S3", Cylinder]],
  ["snowflake", ["Snowflake", Snowflake]],
  ["postgres", ["PostgreSQL", Database]],
]);

export function kindOf(type: string): Kind | undefined {
  return KINDS.find((kind) => type.startsWith(`${kind}.`));
}

/** Returns the kind, name, icon and colour of a type like `output.postgres`. */
export function lookOf(type: string): { kind?: Kind; name: string; icon: LucideIcon; colour: string } {
  const kind = kindOf(type);
  if (!kind) return { name: type || "?", icon: Puzzle, colour: "gray" };
  const own = type.slice(kind.length + 1);
  const made = own.charAt(0).toUpperCase() + own.slice(1).replaceAll("_", " ");
  const [name, icon] = KNOWN.get(own) ?? [made, BY_KIND[kind].icon];
  return { kind, name: name === "Files" ? translated.now().Files : name, icon, colour: BY_KIND[kind].colour };
}
