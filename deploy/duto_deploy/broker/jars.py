"""Fetches Apache Kafka's jars."""

from duto_deploy.errors import DeployError
from duto_deploy.programs import Programs
from duto_deploy.programs.maven import fetch_artifacts
from duto_i18n import tr

KAFKA_VERSION = "4.4.0"
_ARTIFACTS = (
    f"org.apache.kafka:kafka_2.13:jar:{KAFKA_VERSION}",
    "org.apache.logging.log4j:log4j-slf4j-impl:jar:2.25.5",
)


def kafka_class_path(programs: Programs) -> str:
    title = f"Apache Kafka {KAFKA_VERSION}"  # verbatim
    try:
        jars = fetch_artifacts(programs, f"kafka-{KAFKA_VERSION}", title, *_ARTIFACTS)
    except DeployError as error:
        raise DeployError(tr("{error} Or use your own cluster with --kafka.", error=error)) from None
    return str(jars / "*")
