CREATE SCHEMA loja_bronze;
CREATE SCHEMA loja_gold;
CREATE SCHEMA loja_silver;
CREATE TABLE loja_bronze._duto_catalog (
    id integer,
    document text
);
CREATE TABLE loja_bronze.tb_vendas (
    id text,
    uf text,
    valor text,
    cpf text,
    nota text,
    _ingest_at timestamp without time zone,
    _source text,
    _row bigint
);
CREATE TABLE loja_gold.pipeline_runs (
    run_id text,
    project text,
    version bigint,
    trigger text,
    state text,
    reason text,
    started_at timestamp without time zone,
    duration_seconds double precision,
    bronze_rows bigint,
    silver_rows bigint,
    rejected_rows bigint,
    marts text,
    kpis text,
    published boolean
);
CREATE TABLE loja_gold.por_uf (
    uf text,
    receita numeric(38,2)
);
CREATE TABLE loja_silver._rejected_vendas (
    id text,
    uf text,
    valor text,
    cpf text,
    nota text,
    _ingest_at timestamp without time zone,
    _source text,
    _row bigint,
    _reason text
);
CREATE TABLE loja_silver.vendas (
    id bigint,
    uf text,
    valor numeric(18,2),
    cpf text,
    nota text
);
INSERT INTO loja_bronze._duto_catalog VALUES (1, '{"format":1,"tables":{"bronze:tb_vendas":{"project":"marts","shape":{"columns":[{"name":"id","original":"id"},{"name":"uf","original":"uf"},{"name":"valor","original":"valor"},{"name":"cpf","pii":true,"original":"cpf"},{"name":"nota","original":"nota"},{"name":"_ingest_at","type":"timestamp"},{"name":"_source"},{"name":"_row","type":"integer"}],"grain":null},"rows":4,"run":"20261230-091247886940-77a2","built_at":"2026-12-30T09:12:48.079121Z","reads":[],"stale":{"since":"2026-12-30T09:12:48.282999Z","reason":"vendas.csv: it is not utf-8 text. Set `encoding` to the one that it was saved in, like utf-8, latin-1, windows-1252 or utf-16. A workbook or an archive must first be saved as CSV"},"rejected_rows":null,"synced_at":"2026-12-30T09:12:47.950309Z","memory":{"source":"445a611a242579de7258fd7518c6fe98","row":5,"origin":{"vendas.csv":["",null]}},"observed":{"id":"integer","uf":"text","valor":"text","cpf":"integer","nota":"text"},"baseline":{"id":"integer","uf":"text","valor":"text","cpf":"integer","nota":"text"}},"silver:_rejected_vendas":{"project":"marts","shape":{"columns":[{"name":"id","original":"id"},{"name":"uf","original":"uf"},{"name":"valor","original":"valor"},{"name":"cpf","pii":true,"original":"cpf"},{"name":"nota","original":"nota"},{"name":"_ingest_at","type":"timestamp"},{"name":"_source"},{"name":"_row","type":"integer"},{"name":"_reason"}],"grain":null},"rows":1,"run":"20261230-091247886940-77a2","built_at":"2026-12-30T09:12:48.157623Z","reads":[],"stale":null,"rejected_rows":1,"synced_at":null,"memory":{},"observed":null,"baseline":null},"silver:vendas":{"project":"marts","shape":{"columns":[{"name":"id","type":"integer"},{"name":"uf"},{"name":"valor","type":"decimal","scale":2,"precision":18},{"name":"cpf","pii":true},{"name":"nota"}],"grain":["id"]},"rows":3,"run":"20261230-091247886940-77a2","built_at":"2026-12-30T09:12:48.157638Z","reads":["bronze:tb_vendas"],"stale":{"since":"2026-12-30T09:12:48.282999Z","reason":"bronze:tb_vendas failed in this run"},"rejected_rows":1,"synced_at":null,"memory":{},"observed":null,"baseline":null},"gold:por_uf":{"project":"marts","shape":{"columns":[{"name":"uf"},{"name":"receita","type":"decimal","scale":2}],"grain":["uf"]},"rows":2,"run":"20261230-091247886940-77a2","built_at":"2026-12-30T09:12:48.197858Z","reads":["silver:vendas"],"stale":{"since":"2026-12-30T09:12:48.282999Z","reason":"silver:vendas was blocked in this run"},"rejected_rows":null,"synced_at":null,"memory":{},"observed":null,"baseline":null},"gold:pipeline_runs":{"project":"","shape":{"columns":[{"name":"run_id"},{"name":"project"},{"name":"version","type":"integer"},{"name":"trigger"},{"name":"state"},{"name":"reason"},{"name":"started_at","type":"timestamp"},{"name":"duration_seconds","type":"float"},{"name":"bronze_rows","type":"integer"},{"name":"silver_rows","type":"integer"},{"name":"rejected_rows","type":"integer"},{"name":"marts"},{"name":"kpis"},{"name":"published","type":"boolean"}],"grain":["run_id"]},"rows":2,"run":"20261230-091248281721-31b9","built_at":"2026-12-30T09:12:48.384384Z","reads":[],"stale":null,"rejected_rows":null,"synced_at":null,"memory":{},"observed":null,"baseline":null}},"dashboards":{"marts":{"project":"marts","published":true,"published_at":"2026-12-30T09:12:48.360817Z","run":"20261230-091248281721-31b9","kpis":{},"tiles":[{"title":"Receita","mart":"por_uf","kind":"bar","x":"uf","y":"receita","format":"number","currency":"BRL","columns":[{"name":"uf","type":"text","pii":false,"original":null},{"name":"receita","type":"decimal","pii":false,"original":null}],"rows":[{"uf":"SP","receita":"12345678901244.60"},{"uf":"RJ","receita":"0.20"}],"total_rows":2,"truncated":false,"reason":null,"built_at":"2026-12-30T09:12:48.197858Z","stale":{"since":"2026-12-30T09:12:48.282999Z","reason":"silver:vendas was blocked in this run"},"drift":{"severity":"ok","changes":[],"causes":[]}}]}},"marks":{"marts":[{"table":"bronze:tb_vendas","pii":["cpf"]},{"table":"silver:vendas","reads":["bronze:tb_vendas"]},{"table":"gold:por_uf","reads":["silver:vendas"]}]}}');
INSERT INTO loja_bronze.tb_vendas VALUES ('1', 'SP', '10.10', '111', 'a', '2026-12-30 09:12:47.950309', 'vendas.csv', 1);
INSERT INTO loja_bronze.tb_vendas VALUES ('2', 'SP', '12345678901234.50', '222', 'b', '2026-12-30 09:12:47.950309', 'vendas.csv', 2);
INSERT INTO loja_bronze.tb_vendas VALUES ('3', 'RJ', '0.20', '333', 'c', '2026-12-30 09:12:47.950309', 'vendas.csv', 3);
INSERT INTO loja_bronze.tb_vendas VALUES ('4', 'RJ', 'much', '444', 'd', '2026-12-30 09:12:47.950309', 'vendas.csv', 4);
INSERT INTO loja_gold.pipeline_runs VALUES ('20261230-091247886940-77a2', 'marts', NULL, 'manual', 'succeeded', NULL, '2026-12-30 09:12:47.8988', 0.34, 4, 3, 1, '{"por_uf":{"state":"succeeded","rows":2}}', '{}', true);
INSERT INTO loja_gold.pipeline_runs VALUES ('20261230-091248281721-31b9', 'marts', NULL, 'manual', 'failed', 'bronze:tb_vendas failed: vendas.csv: it is not utf-8 text. Set `encoding` to the one that it was saved in, like utf-8, latin-1, windows-1252 or utf-16. A workbook or an archive must first be saved as CSV', '2026-12-30 09:12:48.282999', 0.082, 0, 0, 0, '{"por_uf":{"state":"blocked","rows":null}}', '{}', true);
INSERT INTO loja_gold.por_uf VALUES ('SP', 12345678901244.60);
INSERT INTO loja_gold.por_uf VALUES ('RJ', 0.20);
INSERT INTO loja_silver._rejected_vendas VALUES ('4', 'RJ', 'much', '444', 'd', '2026-12-30 09:12:47.950309', 'vendas.csv', 4, 'valor: not a number without a locale, like 1234.56. Correct it, set the column''s `locale`, or add a replace step');
INSERT INTO loja_silver.vendas VALUES (1, 'SP', 10.10, '111', 'a');
INSERT INTO loja_silver.vendas VALUES (2, 'SP', 12345678901234.50, '222', 'b');
INSERT INTO loja_silver.vendas VALUES (3, 'RJ', 0.20, '333', 'c');
