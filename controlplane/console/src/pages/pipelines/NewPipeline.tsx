import {
  Alert,
  Button,
  Group,
  Input,
  Modal,
  Radio,
  SegmentedControl,
  SimpleGrid,
  Stack,
  TextInput,
} from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { useNavigate } from "react-router";
import { ApiError, client } from "../../api/client";
import { errorText } from "../../parts/states";
import { defineWords } from "../../text/words";
import classes from "./Pipelines.module.css";
import { SOURCES, type Source, TEMPLATE_NAMES, type Template, TemplateSummary, templateText } from "./templates";

const useWords = defineWords({
  title: ["New pipeline", "Nova pipeline"],
  name: ["Name", "Nome"],
  lasting: [
    "It names the topics, and cannot be changed later.",
    "Ele dá nome aos tópicos e não pode ser alterado depois.",
  ],
  rule: [
    "Use up to 50 lower-case letters, digits and hyphens, with no hyphen at either end and no part like -n1.",
    "Use até 50 letras minúsculas sem acento, dígitos e hifens, sem hífen nas pontas e sem trechos como -n1.",
  ],
  taken: ["A pipeline with this name already exists.", "Já existe uma pipeline com este nome."],
  start: ["Start from", "Ponto de partida"],
  source: ["Source database", "Banco de origem"],
  create: ["Create", "Criar"],
  cancel: ["Cancel", "Cancelar"],
  close: ["Close", "Fechar"],
});

const NAME = /^(?!.*-n\d+(-|$))[a-z0-9]([a-z0-9-]{0,48}[a-z0-9])?$/;

export function NewPipeline({ from, onClose }: { from: Template; onClose: () => void }) {
  const t = useWords();
  const navigate = useNavigate();
  const [name, setName] = useState("");
  const [template, setTemplate] = useState(from);
  const [source, setSource] = useState<Source>("PostgreSQL");
  const [tried, setTried] = useState(false);
  const create = useMutation({
    mutationFn: () =>
      client.PUT("/api/v1/pipelines/{name}/draft", {
        params: { path: { name } },
        headers: { "If-None-Match": "*", "Content-Type": "application/yaml" },
        body: {},
        bodySerializer: () => `name: ${JSON.stringify(name)}\n${templateText(template, source)}`,
      }),
    onSuccess: () => navigate(`/pipelines/${name}/edit`),
  });
  const taken = create.error instanceof ApiError && create.error.status === 412;
  return (
    <Modal
      opened
      onClose={onClose}
      title={t.title}
      size="min(1120px, 94vw)"
      closeButtonProps={{ "aria-label": t.close }}
    >
      <form
        onSubmit={(event) => {
          event.preventDefault();
          setTried(true);
          if (NAME.test(name)) create.mutate();
        }}
      >
        <Stack>
          <TextInput
            label={t.name}
            description={t.lasting}
            placeholder="vendas"
            data-autofocus
            autoComplete="off"
            styles={{ input: { fontFamily: "var(--mantine-font-family-monospace)" } }}
            value={name}
            onChange={(event) => {
              setName(event.currentTarget.value.trim());
              create.reset();
            }}
            error={taken ? t.taken : tried && !NAME.test(name) && t.rule}
          />
          <Radio.Group label={t.start} value={template} onChange={(chosen) => setTemplate(chosen as Template)}>
            <SimpleGrid cols={4} spacing="xs" mt={6}>
              {TEMPLATE_NAMES.map((each) => (
                <Radio.Card key={each} value={each} className={classes.template} pos="relative">
                  <Radio.Indicator size="xs" pos="absolute" top={12} right={12} />
                  <TemplateSummary template={each} source={source} />
                </Radio.Card>
              ))}
            </SimpleGrid>
          </Radio.Group>
          {template === "mirror" && (
            <Input.Wrapper label={t.source}>
              <SegmentedControl
                fullWidth
                mt={6}
                aria-label={t.source}
                data={SOURCES}
                value={source}
                onChange={(chosen) => setSource(chosen as Source)}
              />
            </Input.Wrapper>
          )}
          {create.error && !taken && <Alert color="red">{errorText(create.error)}</Alert>}
          <Group justify="end" gap="xs">
            <Button variant="default" onClick={onClose}>
              {t.cancel}
            </Button>
            <Button type="submit" loading={create.isPending}>
              {t.create}
            </Button>
          </Group>
        </Stack>
      </form>
    </Modal>
  );
}
