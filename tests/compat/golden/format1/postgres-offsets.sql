CREATE TABLE public._duto_nodes (
    pipeline_id text NOT NULL,
    node bigint NOT NULL,
    pipeline text NOT NULL,
    generation bigint NOT NULL,
    epoch bigint NOT NULL,
    swap jsonb
);
CREATE TABLE public._duto_offsets (
    pipeline_id text NOT NULL,
    node bigint NOT NULL,
    generation bigint NOT NULL,
    topic_id text NOT NULL,
    partition integer NOT NULL,
    next_offset bigint NOT NULL
);
CREATE TABLE public._duto_swap_f5cba147142d_t_pedidos (
    id bigint
);
COMMENT ON TABLE public._duto_swap_f5cba147142d_t_pedidos IS 'Holds the reload of public.t_pedidos by vendas n3 until its swap.';
COMMENT ON COLUMN public._duto_swap_f5cba147142d_t_pedidos.id IS 'Added by Duto. Becomes numeric when a value needs it.';
CREATE TABLE public._duto_tables (
    pipeline_id text NOT NULL,
    node bigint NOT NULL,
    template text NOT NULL,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    topic text NOT NULL
);
CREATE TABLE public.t_pedidos (
    id bigint
);
COMMENT ON COLUMN public.t_pedidos.id IS 'Added by Duto. Becomes numeric when a value needs it.';
INSERT INTO public._duto_nodes VALUES ('0123456789abcdef0123456789abcdef', 3, 'vendas', 2, 5, '{"ends": [["q1Sh+9/ISia/zwGINzRvyQ", 0, 2]], "spent": [], "shadows": [{"live": ["public", "t_pedidos"], "made": true, "name": ["public", "_duto_swap_f5cba147142d_t_pedidos"]}], "template": "t_{table}"}');
INSERT INTO public._duto_offsets VALUES ('0123456789abcdef0123456789abcdef', 3, 1, 'q1Sh+9/ISia/zwGINzRvyQ', 0, 2);
INSERT INTO public._duto_offsets VALUES ('0123456789abcdef0123456789abcdef', 3, 2, 'q1Sh+9/ISia/zwGINzRvyQ', 0, 1);
INSERT INTO public._duto_swap_f5cba147142d_t_pedidos VALUES (1);
INSERT INTO public._duto_tables VALUES ('0123456789abcdef0123456789abcdef', 3, 't_{table}', 'public', 't_pedidos', 'vendas-n1-out');
INSERT INTO public.t_pedidos VALUES (1);
INSERT INTO public.t_pedidos VALUES (2);
ALTER TABLE ONLY public._duto_nodes
    ADD CONSTRAINT _duto_nodes_pkey PRIMARY KEY (pipeline_id, node);
ALTER TABLE ONLY public._duto_offsets
    ADD CONSTRAINT _duto_offsets_pkey PRIMARY KEY (pipeline_id, node, generation, topic_id, partition);
ALTER TABLE ONLY public._duto_tables
    ADD CONSTRAINT _duto_tables_pkey PRIMARY KEY (pipeline_id, node, template, schema_name, table_name, topic);
ALTER TABLE public._duto_swap_f5cba147142d_t_pedidos ENABLE ROW LEVEL SECURITY;
