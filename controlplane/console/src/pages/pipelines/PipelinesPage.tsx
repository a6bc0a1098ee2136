import { Button, Group, Pagination, Paper, SimpleGrid, Table, Text, TextInput, UnstyledButton } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { Plus, Search, SearchX, Workflow } from "lucide-react";
import { useState } from "react";
import { client, everyItem } from "../../api/client";
import { useRights } from "../../api/session";
import { Page } from "../../parts/Page";
import { Empty, Loaded } from "../../parts/states";
import { defineWords } from "../../text/words";
import type { Pipeline } from "../live/health";
import { DeletePipeline } from "./DeletePipeline";
import { NewPipeline } from "./NewPipeline";
import { PipelineHead, PipelineRow } from "./PipelineRow";
import classes from "./Pipelines.module.css";
import { Removals } from "./Removals";
import { TEMPLATE_NAMES, type Template, TemplateSummary } from "./templates";

const useWords = defineWords({
  title: ["Pipelines", "Pipelines"],
  create: ["New pipeline", "Nova pipeline"],
  search: ["Search by name or node type", "Buscar por nome ou tipo de nó"],
  count: [
    (shown: number, all: number) => (shown < all ? `${shown} of ${all}` : `${all} pipeline${all === 1 ? "" : "s"}`),
    (shown: number, all: number) => (shown < all ? `${shown} de ${all}` : `${all} pipeline${all === 1 ? "" : "s"}`),
  ],
  none: ["No pipelines yet", "Ainda não há pipelines"],
  begin: [
    "A pipeline moves data from Inputs, through Transforms, to Outputs. Start from a template, or draw your own.",
    "Uma pipeline leva dados das Entradas às Saídas, passando por Transformações. Comece por um modelo ou desenhe a sua.",
  ],
  wait: ["They appear here once an editor creates one.", "Elas aparecem aqui assim que um editor criar a primeira."],
  unmatched: ["No pipeline matches the search", "Nenhuma pipeline corresponde à busca"],
  page: [(page: number) => `Page ${page}`, (page: number) => `Página ${page}`],
});

const PAGE = 50;

export function PipelinesPage() {
  const t = useWords();
  const { edit } = useRights();
  const [creating, setCreating] = useState<Template>();
  const pipelines = useQuery({
    queryKey: ["pipelines"],
    queryFn: () => everyItem((query) => client.GET("/api/v1/pipelines", { params: { query } })),
    // Each pipeline costs the server a request to Kafka, so a long list is asked for less often.
    refetchInterval: (query) => 3000 + 35 * (query.state.data?.length ?? 0),
  });
  const create = edit && (
    <Button leftSection={<Plus size={16} aria-hidden />} onClick={() => setCreating("blank")}>
      {t.create}
    </Button>
  );
  return (
    <Page title={t.title} actions={create}>
      <Removals />
      <Loaded query={pipelines}>
        {(all) =>
          all.length ? (
            <PipelineList all={all} />
          ) : (
            <>
              <Empty title={t.none} hint={edit ? t.begin : t.wait} icon={Workflow} />
              {edit && (
                <SimpleGrid cols={{ base: 1, md: 3 }} maw={920} mx="auto">
                  {TEMPLATE_NAMES.filter((each) => each !== "blank").map((each) => (
                    <UnstyledButton key={each} className={classes.template} onClick={() => setCreating(each)}>
                      <TemplateSummary template={each} />
                    </UnstyledButton>
                  ))}
                </SimpleGrid>
              )}
            </>
          )
        }
      </Loaded>
      {creating && <NewPipeline from={creating} onClose={() => setCreating(undefined)} />}
    </Page>
  );
}

function PipelineList({ all }: { all: Pipeline[] }) {
  const t = useWords();
  const { edit } = useRights();
  const [search, setSearch] = useState("");
  const [wanted, setWanted] = useState(1);
  const [deleting, setDeleting] = useState<string>();
  const terms = search.toLowerCase().split(/\s+/);
  const found = all.filter(({ name, nodes }) =>
    terms.every((term) => name.includes(term) || nodes.some((node) => node.type.includes(term))),
  );
  const pages = Math.ceil(found.length / PAGE);
  const page = Math.min(wanted, pages);
  return (
    <>
      <Group justify="space-between" mb="md">
        <TextInput
          type="search"
          w={320}
          aria-label={t.search}
          placeholder={t.search}
          leftSection={<Search size={16} aria-hidden />}
          value={search}
          onChange={(event) => {
            setSearch(event.currentTarget.value);
            setWanted(1);
          }}
        />
        <Group>
          <Text size="sm" c="dimmed" role="status">
            {t.count(found.length, all.length)}
          </Text>
          <Pagination
            size="sm"
            hideWithOnePage
            withControls={false}
            total={pages}
            value={page}
            onChange={setWanted}
            getItemProps={(number) => ({ "aria-label": t.page(number) })}
          />
        </Group>
      </Group>
      <Paper style={{ overflowX: "auto" }}>
        {found.length ? (
          <Table highlightOnHover aria-label={t.title}>
            <PipelineHead deletable={edit} />
            <Table.Tbody>
              {found.slice((page - 1) * PAGE, page * PAGE).map((pipeline) => (
                <PipelineRow key={pipeline.name} pipeline={pipeline} onDelete={edit ? setDeleting : undefined} />
              ))}
            </Table.Tbody>
          </Table>
        ) : (
          <Empty title={t.unmatched} icon={SearchX} />
        )}
      </Paper>
      {deleting && <DeletePipeline name={deleting} onClose={() => setDeleting(undefined)} />}
    </>
  );
}
