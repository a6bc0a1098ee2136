BEGIN TRANSACTION;
CREATE TABLE duto_audit (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	actor TEXT NOT NULL, 
	action TEXT NOT NULL, 
	target TEXT NOT NULL, 
	detail JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "duto_audit" VALUES(1,1.79862261640735292432e+09,'ana','secret.set','warehouse','{}');
INSERT INTO "duto_audit" VALUES(2,1798622616.41242,'ana','draft.save','vendas','{}');
INSERT INTO "duto_audit" VALUES(3,1.79862261642280530935e+09,'ana','publish','vendas','{"version": 1, "data_loss": ["a loss"]}');
INSERT INTO "duto_audit" VALUES(4,1.79862261642553377151e+09,'ana','pipeline.pause','vendas','{"node": 3}');
INSERT INTO "duto_audit" VALUES(5,1.79862261643727660174e+09,'ana','medallion.draft.save','marts','{}');
INSERT INTO "duto_audit" VALUES(6,1.79862261644118428226e+09,'ana','publish','marts','{"version": 1}');
INSERT INTO "duto_audit" VALUES(7,1798622616.44302,'ana','medallion.run','marts','{"run": "r1", "version": 1, "retry_of": "r0", "source": "tb_vendas", "backfill": "2026"}');
INSERT INTO "duto_audit" VALUES(8,1.79862261644578599927e+09,'ana','token.create','bi','{"role": "viewer", "workspaces": ["loja"]}');
INSERT INTO "duto_audit" VALUES(9,1.79862261644917702674e+09,'ana','medallion.share','marts','{}');
CREATE TABLE duto_events (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	pipeline_id TEXT NOT NULL, 
	node INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	detail JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "duto_events" VALUES(1,1.79862261643128108976e+09,'fbd7d57c76a54b9b8754a011499c6d17',3,'dropped','over max_unread','{"messages": 12}');
CREATE TABLE duto_groups (
	name TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "duto_groups" VALUES('vendas-n3-v2');
CREATE TABLE duto_installation (
	id INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	cluster_id TEXT, 
	key_check BLOB, 
	term BIGINT NOT NULL, 
	leader_url TEXT, 
	identity TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "duto_installation" VALUES(1,11,'cluster-id',X'01009D3321FD5ED31CCCC30ABD643DEE53853EB29DFF1E623CBBF13167',0,NULL,'4b2509e92b084a988b5fc0d7e0ede0d3');
CREATE TABLE duto_medallion_jobs (
	id TEXT NOT NULL, 
	project TEXT NOT NULL, 
	job JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "duto_medallion_jobs" VALUES('r1','marts','{"id": "r1", "project": "marts", "workspace": "loja", "version": 1, "trigger": "schedule", "due": 1772355600.0, "stage": "started", "retries": 1, "attempt": 1, "retry_of": "r0", "only": "tb_vendas", "backfill": "2026"}');
CREATE TABLE duto_medallion_shares (
	project_id TEXT NOT NULL, 
	hash TEXT NOT NULL, 
	shared_by TEXT NOT NULL, 
	shared_at DOUBLE NOT NULL, 
	PRIMARY KEY (project_id), 
	UNIQUE (hash)
);
INSERT INTO "duto_medallion_shares" VALUES('90913aa301504ffcb07486e2f9a6b458','4d477965c0955719c7a1c3dcbc10a971fa6069ecaf97dc542fb7aa60dcdeecab','ana',1.7986226164486937523e+09);
CREATE TABLE duto_medallions (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	draft JSON NOT NULL, 
	version INTEGER, 
	ticked BIGINT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "duto_medallions" VALUES('90913aa301504ffcb07486e2f9a6b458','marts','{"name": "marts", "workspace": "loja", "tasks": [{"bronze": "tb_vendas", "source": {"file": "vendas.csv"}, "pii": ["cpf"]}, {"silver": "vendas", "depends_on": ["bronze:tb_vendas"], "columns": {"id": "integer", "uf": "text", "valor": "decimal(18,2)", "cpf": "text"}, "key": ["id"]}, {"gold": "por_uf", "depends_on": ["silver:vendas"], "steps": [{"group_by": {"by": ["uf"], "measures": {"receita": "sum(valor)"}}}]}], "dashboard": [{"title": "Receita", "mart": "por_uf", "kind": "bar", "x": "uf", "y": "receita"}]}',1,1798622616);
CREATE TABLE duto_pipelines (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	draft JSON NOT NULL, 
	draft_topics JSON NOT NULL, 
	version INTEGER, 
	paused BOOLEAN NOT NULL, 
	paused_nodes JSON NOT NULL, 
	redriven JSON, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "duto_pipelines" VALUES('fbd7d57c76a54b9b8754a011499c6d17','vendas','{"name": "vendas", "nodes": [{"id": 3, "type": "output.postgres", "from": ["n1"], "config": {"dsn": {"secret": "warehouse"}, "table": "pedidos"}}]}','[{"name": "vendas-n1-out", "node": 1, "route": "", "partitions": 6, "retention": 60.0, "compact": true, "max_unread": 9}]',1,0,'[3]','[[3, 2]]');
CREATE TABLE duto_schema_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT duto_schema_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "duto_schema_version" VALUES('0001');
CREATE TABLE duto_secrets (
	name TEXT NOT NULL, 
	sealed BLOB NOT NULL, 
	updated_by TEXT NOT NULL, 
	updated_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "duto_secrets" VALUES('warehouse',X'01D1C25F91680586B840A171ECE2608D2563D8BBF3D7BCD2BE6B87F4846DA6B3C0EF5272053A4784AB99AE4DEC689527A74789409E201D9E48690429F7B2A6A1748B','ana',1.79862261640559458735e+09);
CREATE TABLE duto_tokens (
	hash TEXT NOT NULL, 
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	workspaces JSON, 
	created_at DOUBLE NOT NULL, 
	revoked_at DOUBLE, 
	PRIMARY KEY (hash)
);
INSERT INTO "duto_tokens" VALUES('f0098817714706afb80ebef73da962b86a85d5647c7a15892c62ea81a5f0bc1b','bi','viewer','["loja"]',1.79862261644521903994e+09,NULL);
CREATE TABLE duto_topics (
	name TEXT NOT NULL, 
	pipeline_id TEXT NOT NULL, 
	pipeline TEXT NOT NULL, 
	node INTEGER NOT NULL, 
	partitions INTEGER NOT NULL, 
	config JSON NOT NULL, 
	topic_id TEXT, 
	claim BIGINT, 
	created_at DOUBLE, 
	intact BOOLEAN NOT NULL, 
	build TEXT, 
	error TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "duto_topics" VALUES('vendas-n1-out','fbd7d57c76a54b9b8754a011499c6d17','vendas',1,6,'{"cleanup.policy": "compact"}','q1Sh+9/ISia/zwGINzRvyQ',7,1.5,0,'b','e');
CREATE TABLE duto_versions (
	subject_id TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	document JSON NOT NULL, 
	compiled JSON NOT NULL, 
	author TEXT NOT NULL, 
	note TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (subject_id, number)
);
INSERT INTO "duto_versions" VALUES('fbd7d57c76a54b9b8754a011499c6d17',1,'{"name": "vendas", "nodes": [{"id": 3, "type": "output.postgres", "from": ["n1"], "config": {"dsn": {"secret": "warehouse"}, "table": "pedidos"}}]}','{"name": "vendas", "nodes": {"1": {"id": 1, "type": "input.http", "label": "Armaz\u00e9m", "config": {"key": "id"}, "on_error": "halt", "group_suffix": "v2", "generation": 2, "reload": true, "sources": [], "starts": {}, "partial": true, "min_copies": 1, "max_copies": 4, "build": null, "endpoint": {"host": "127.0.0.1", "port": 9001, "path": "/in"}, "stalled_after": 30.0, "hung_after": 90.0, "reload_only": [], "rerun": null, "state_partitions": 6, "destination": null, "seen": []}, "3": {"id": 3, "type": "output.postgres", "label": "Armaz\u00e9m", "config": {"dsn": {"secret": "warehouse"}, "table": "pedidos"}, "on_error": "halt", "group_suffix": "v2", "generation": 2, "reload": true, "sources": ["vendas-n1-out"], "starts": {"vendas-n1-out": {"topic_id": "q1Sh+9/ISia/zwGINzRvyQ", "offsets": {"0": 5}}}, "partial": true, "min_copies": 1, "max_copies": 4, "build": "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb", "endpoint": {"host": "127.0.0.1", "port": 9001, "path": "/in"}, "stalled_after": 30.0, "hung_after": 90.0, "reload_only": ["vendas-n1-out"], "rerun": {"stretches": {"vendas-n1-out": {"topic_id": "q1Sh+9/ISia/zwGINzRvyQ", "starts": {"0": 5}, "ends": {"0": 9}, "messages": 4}}, "scope": {"from_time": "2026-03-01T00:00:00Z", "from_version": 1, "table": "pedidos"}, "repeated": 3, "holds_start": false}, "state_partitions": 6, "destination": "dddddddddddddddd", "seen": ["vendas-n1-out"]}}, "topics": {"vendas-n1-out": {"name": "vendas-n1-out", "node": 1, "route": "", "partitions": 6, "retention": 60.0, "compact": true, "max_unread": 9}}, "kept": {"vendas-n1-old": {"name": "vendas-n1-old", "node": 1, "route": "", "partitions": 6, "retention": null, "compact": true, "max_unread": 9}}, "departed": [{"id": 2, "type": "output.http", "destination": "eeeeeeeeeeeeeeee", "seen": ["vendas-n1-out"]}], "positions": {"3": {"vendas-n1-out": {"topic_id": "q1Sh+9/ISia/zwGINzRvyQ", "offsets": {"0": 5}}}}}','ana','first',1.79862261641708421709e+09);
INSERT INTO "duto_versions" VALUES('90913aa301504ffcb07486e2f9a6b458',1,'{"name": "marts", "workspace": "loja", "tasks": [{"bronze": "tb_vendas", "source": {"file": "vendas.csv"}, "pii": ["cpf"]}, {"silver": "vendas", "depends_on": ["bronze:tb_vendas"], "columns": {"id": "integer", "uf": "text", "valor": "decimal(18,2)", "cpf": "text"}, "key": ["id"]}, {"gold": "por_uf", "depends_on": ["silver:vendas"], "steps": [{"group_by": {"by": ["uf"], "measures": {"receita": "sum(valor)"}}}]}], "dashboard": [{"title": "Receita", "mart": "por_uf", "kind": "bar", "x": "uf", "y": "receita"}]}','{"workspace": "loja", "tables": ["silver:vendas"], "secrets": ["warehouse"], "topics": ["vendas-n1-out"], "warehouse": {"type": "postgres", "dsn": {"secret": "warehouse"}}, "schedule": "0 6 * * *", "timezone": "America/Sao_Paulo", "retries": 2}','ana','first',1.79862261643958902361e+09);
CREATE INDEX ix_duto_events_pipeline_id ON duto_events (pipeline_id);
COMMIT;
