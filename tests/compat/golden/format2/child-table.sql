CREATE TABLE itens (id bigint, position integer, sku text, PRIMARY KEY (id, position));
COMMENT ON COLUMN itens.id IS 'Added by Duto as bigint. Follows its source''s type.';
COMMENT ON COLUMN itens.position IS 'Added by Duto. Numbers the items of t';
INSERT INTO itens VALUES (1, 1, 'a'), (2, 1, 'b');
