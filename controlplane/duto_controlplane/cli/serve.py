"""The commands that run the platform."""

import logging
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from duto_controlplane.cli.client import Client
from duto_controlplane.cli.links import output_is_private, show_link
from duto_controlplane.cli.output import say
from duto_controlplane.config.home import Home, read_line
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.errors import ApiError
from duto_i18n import tr

app = typer.Typer()
_OWN = tr("Your own Kafka (its password comes from DUTO_KAFKA_PASSWORD)")
_RUN = "Run"
_CLUSTER = tr("Kubernetes and replicas")


@app.command(rich_help_panel=_RUN)
def up(
    port: Annotated[int | None, Option(help=tr("The API's port."), show_default="8420", min=0, max=65535)] = None,
    host: Annotated[str | None, Option(help=tr("The API's address."), show_default="127.0.0.1")] = None,
    database: Annotated[
        str | None,
        Option(help=tr("A PostgreSQL URL for the store; with a password, use DUTO_DATABASE."), metavar="URL"),
    ] = None,
    fsync: Annotated[
        bool | None,
        Option(
            "--fsync/--no-fsync",
            help=tr(
                "Have the bundled broker flush every write. With --no-fsync, a power cut can cost the last second."
            ),
            show_default="--fsync",
        ),
    ] = None,
    sandbox_read: Annotated[
        list[Path] | None, Option(help=tr("Let functions read this file or folder too. May be repeated."))
    ] = None,
    sandbox_write: Annotated[
        list[Path] | None,
        Option(help=tr("Let functions read and change this one, or use this socket. May be repeated.")),
    ] = None,
    kafka: Annotated[str | None, Option(help=tr("Bootstrap servers."), metavar="SERVERS", rich_help_panel=_OWN)] = None,
    replication_factor: Annotated[
        int | None,
        Option(help=tr("For new topics."), show_default=tr("3, or the number of brokers"), rich_help_panel=_OWN),
    ] = None,
    kafka_username: Annotated[str | None, Option(help=tr("Sign in by SASL."), rich_help_panel=_OWN)] = None,
    kafka_sasl_mechanism: Annotated[
        str | None, Option(help=tr("PLAIN (the default), SCRAM-SHA-256 or SCRAM-SHA-512."), rich_help_panel=_OWN)
    ] = None,
    kafka_tls: Annotated[bool, Option("--kafka-tls", help="Use TLS.", rich_help_panel=_OWN)] = False,
    kafka_ca_file: Annotated[Path | None, Option(help=tr("Use TLS, and trust this CA."), rich_help_panel=_OWN)] = None,
    kafka_cert_file: Annotated[Path | None, Option(help=tr("A client certificate."), rich_help_panel=_OWN)] = None,
    kafka_key_file: Annotated[Path | None, Option(help=tr("Its private key."), rich_help_panel=_OWN)] = None,
    new_cluster: Annotated[
        bool,
        Option(
            "--new-cluster", help=tr("Accept another cluster than last time, with empty topics."), rich_help_panel=_OWN
        ),
    ] = False,
    runner: Annotated[
        str | None, Option(help=tr("Where nodes run: local (the default) or kubernetes."), rich_help_panel=_CLUSTER)
    ] = None,
    image: Annotated[str | None, Option(help=tr("The image of nodes' pods."), rich_help_panel=_CLUSTER)] = None,
    namespace: Annotated[
        str | None, Option(help=tr("For nodes' pods."), show_default=tr("the kubeconfig's"), rich_help_panel=_CLUSTER)
    ] = None,
    scaling: Annotated[
        str | None,
        Option(
            help=tr("Who scales pods: duto, keda or hpa."),
            show_default=tr("keda if installed"),
            rich_help_panel=_CLUSTER,
        ),
    ] = None,
    advertise_url: Annotated[
        str | None,
        Option(help=tr("Run as one of several replicas, reached here."), metavar="URL", rich_help_panel=_CLUSTER),
    ] = None,
) -> None:
    """Run the platform in the foreground, with a Kafka of its own unless --kafka names one."""
    from duto_controlplane.server.up import interrupt_on_signals, log_to_console, serving

    settings = ServerSettings.read(
        api_port=port,
        host=host,
        database=database,
        fsync=fsync,
        sandbox_read=sandbox_read or None,
        sandbox_write=sandbox_write or None,
        kafka=kafka,
        kafka_replication_factor=replication_factor,
        kafka_username=kafka_username,
        kafka_sasl_mechanism=kafka_sasl_mechanism and kafka_sasl_mechanism.upper(),
        kafka_tls=kafka_tls or None,
        kafka_ca_file=kafka_ca_file,
        kafka_cert_file=kafka_cert_file,
        kafka_key_file=kafka_key_file,
        new_cluster=new_cluster or None,
        runner=runner,
        kubernetes_image=image,
        kubernetes_namespace=namespace,
        kubernetes_scaling=scaling,
        advertise_url=advertise_url,
    )
    log_to_console(logging.INFO)
    interrupt_on_signals()
    with suppress(KeyboardInterrupt), serving(settings) as server:
        say(
            tr(
                "Duto is up at {url}. The admin token {admin_token}. Ctrl-C stops it.",
                url=server.url,
                admin_token=server.admin_token,
            ),
            tr("bold green"),
        )
        _invite(settings, server.url, server.address)
        server.watch()


def _invite(settings: ServerSettings, url: str, address: str) -> None:
    token = settings.token.get_secret_value() if settings.token else read_line(Home(settings.home).token)
    if may_print_link(settings, address):
        with suppress(ApiError):  # the admin token may be one that this start was not given
            return show_link(Client(url, token))
    return say(tr("For a link that signs you in to the console, run: duto console"))


def may_print_link(settings: ServerSettings, address: str) -> bool:
    """Whoever reads the output first can use the link. So only this machine may reach it, and no shared log has it."""
    return ip_address(address).is_loopback and not settings.advertise_url and output_is_private()


@app.command(rich_help_panel=_RUN)
def demo(
    then_exit: Annotated[bool, Option("--exit", help=tr("End by itself; non-zero if the counts are wrong."))] = False,
    port: Annotated[int, Option(help=tr("The API's port; 0 picks a free one."), min=0, max=65535)] = 0,
    orders: Annotated[int, Option(help=tr("How many orders to send."), min=100, max=1_000_000)] = 5000,
) -> None:
    """Run the example pipeline and medallion project on a throwaway Duto, Kafka and PostgreSQL."""
    from duto_controlplane.cli.demo.tour import run_demo
    from duto_controlplane.server.up import interrupt_on_signals, log_to_console

    log_to_console(logging.WARNING)
    interrupt_on_signals()
    try:
        run_demo(port, orders, stay=not then_exit)
    except KeyboardInterrupt:
        raise typer.Exit(130 if then_exit else 0) from None
