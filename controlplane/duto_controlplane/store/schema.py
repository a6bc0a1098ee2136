"""Defines the store's tables. Times are seconds since 1970.

A change here needs a migration, and a test checks that the two agree.
"""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()

installation = Table(
    "duto_installation",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("revision", BigInteger, nullable=False),
    Column("cluster_id", Text),
    Column("key_check", LargeBinary),
    Column("term", BigInteger, nullable=False),
    Column("leader_url", Text),
    Column("identity", Text, nullable=False),
    Column("timed_since", BigInteger, nullable=False, server_default="0"),
)

pipelines = Table(
    "duto_pipelines",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("draft", JSON, nullable=False),
    Column("draft_topics", JSON, nullable=False),
    Column("version", Integer),
    Column("paused", Boolean, nullable=False),
    Column("paused_nodes", JSON, nullable=False),
    Column("redriven", JSON),
)

medallions = Table(
    "duto_medallions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("draft", JSON, nullable=False),
    Column("version", Integer),
    Column("ticked", BigInteger, nullable=False),
)

jobs = Table(
    "duto_medallion_jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", Text, nullable=False),
    Column("job", JSON, nullable=False),
)

shares = Table(
    "duto_medallion_shares",
    metadata,
    Column("project_id", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("shared_by", Text, nullable=False),
    Column("shared_at", Double, nullable=False),
)

versions = Table(
    "duto_versions",
    metadata,
    Column("subject_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("document", JSON, nullable=False),
    Column("compiled", JSON, nullable=False),
    Column("author", Text, nullable=False),
    Column("note", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)

topics = Table(
    "duto_topics",
    metadata,
    Column("name", Text, primary_key=True),
    Column("pipeline_id", Text, nullable=False),
    Column("pipeline", Text, nullable=False),
    Column("node", Integer, nullable=False),
    Column("partitions", Integer, nullable=False),
    Column("config", JSON, nullable=False),
    Column("topic_id", Text),
    Column("claim", BigInteger),
    Column("created_at", Double),
    Column("intact", Boolean, nullable=False),
    Column("build", Text),
    Column("error", Text),
    Column("trimmed_early_at", Double),
)

groups = Table("duto_groups", metadata, Column("name", Text, primary_key=True))

past_feeds = Table(
    "duto_past_feeds",
    metadata,
    Column("pipeline", Text, primary_key=True),
    Column("feed", Text, primary_key=True),
)

resources = Table(
    "duto_resources",
    metadata,
    Column("id", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
    Column("identity", Text),
    Column("created_at", Double, nullable=False),
    Column("released_at", Double),
)

secrets = Table(
    "duto_secrets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
    Column("updated_by", Text, nullable=False),
    Column("updated_at", Double, nullable=False),
)

tokens = Table(
    "duto_tokens",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("workspaces", JSON),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

audit = Table(
    "duto_audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", Double, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("detail", JSON, nullable=False),
)

events = Table(
    "duto_events",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("time", Double, nullable=False),
    Column("pipeline_id", Text, nullable=False, index=True),
    Column("node", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("detail", JSON, nullable=False),
)

verifications = Table(
    "duto_verifications",
    metadata,
    Column("pipeline_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("result", JSON, nullable=False),
    Column("examples", JSON, nullable=False),
    Column("latest", JSON, nullable=False),
)
