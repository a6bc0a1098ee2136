CREATE TABLE t (id bigint PRIMARY KEY, v text);
CREATE TABLE _duto_deleted_t (id bigint PRIMARY KEY, _duto_version text);
COMMENT ON COLUMN _duto_deleted_t.id IS 'Added by Duto as bigint. Follows its source''s type.';
INSERT INTO _duto_deleted_t VALUES (1, '2031-05-06T09:00:00.5-03:00'), (2, '2031-05-06 12:00:00');
