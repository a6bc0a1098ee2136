"""Defines the commands that run Duto itself."""

import logging
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from duto_controlplane.cli.client import Client
from duto_controlplane.cli.help import App
from duto_controlplane.cli.links import output_is_private, show_link
from duto_controlplane.cli.output import SUCCESS, say
from duto_controlplane.config.home import Home, read_line
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.errors import ApiError
from duto_i18n import join, tr

app = App()
_KAFKA = tr("Your own Kafka")
_KUBERNETES = tr("Kubernetes and replicas")


def _setting(variable: str, help: str, *flags: str, section: str | None = None, **options: Any) -> Any:
    """Declares an option whose help names its environment variable. `ServerSettings` reads that, and not Typer."""
    help = join(" ", [help, tr("Variable: {name}.", name=variable)])
    return Option(*flags, help=help, rich_help_panel=section, **options)


@app.command(
    help=tr(
        "Run Duto in the foreground, until Ctrl-C.\n\n"
        "It starts a bundled Kafka broker, unless --kafka names your own cluster. Each option can also be set by an "
        "environment variable, and the option wins if both are given."
    )
)
def up(
    port: Annotated[
        int | None,
        _setting(
            "DUTO_API_PORT",
            tr("The port of the API and the console."),
            metavar="PORT",
            show_default="8420",
            min=0,
            max=65535,
        ),
    ] = None,
    host: Annotated[
        str | None,
        _setting("DUTO_HOST", tr("The address on which the API listens."), metavar="ADDRESS", show_default="127.0.0.1"),
    ] = None,
    database: Annotated[
        str | None,
        _setting(
            "DUTO_DATABASE",
            tr("Keep Duto's store in this PostgreSQL database. If the URL has a password, use the variable."),
            metavar="URL",
            show_default=tr("SQLite in DUTO_HOME"),
        ),
    ] = None,
    fsync: Annotated[
        bool | None,
        _setting(
            "DUTO_FSYNC",
            tr("Make the bundled broker flush every write. Without that, a power cut can lose the last second."),
            "--fsync/--no-fsync",
            show_default="--fsync",
        ),
    ] = None,
    sandbox_read: Annotated[
        list[Path] | None,
        _setting("DUTO_SANDBOX_READ", tr("Also let functions read this file or folder."), metavar="PATH"),
    ] = None,
    sandbox_write: Annotated[
        list[Path] | None,
        _setting(
            "DUTO_SANDBOX_WRITE",
            tr("Also let functions read and change this file or folder, or use this socket."),
            metavar="PATH",
        ),
    ] = None,
    kafka: Annotated[
        str | None,
        _setting(
            "DUTO_KAFKA",
            tr("Your cluster's bootstrap servers, with commas between."),
            metavar="SERVERS",
            section=_KAFKA,
        ),
    ] = None,
    replication_factor: Annotated[
        int | None,
        _setting(
            "DUTO_KAFKA_REPLICATION_FACTOR",
            tr("The replication factor of new topics."),
            metavar="COUNT",
            show_default=tr("3, or the number of brokers if that is lower"),
            section=_KAFKA,
        ),
    ] = None,
    kafka_username: Annotated[
        str | None,
        _setting(
            "DUTO_KAFKA_USERNAME",
            tr("Sign in by SASL as this user, with the password in DUTO_KAFKA_PASSWORD."),
            metavar="NAME",
            section=_KAFKA,
        ),
    ] = None,
    kafka_sasl_mechanism: Annotated[
        str | None,
        _setting(
            "DUTO_KAFKA_SASL_MECHANISM",
            tr("The SASL mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."),
            metavar="NAME",
            show_default="PLAIN",
            section=_KAFKA,
        ),
    ] = None,
    kafka_tls: Annotated[
        bool, _setting("DUTO_KAFKA_TLS", tr("Connect with TLS."), "--kafka-tls", section=_KAFKA)
    ] = False,
    kafka_ca_file: Annotated[
        Path | None,
        _setting(
            "DUTO_KAFKA_CA_FILE",
            tr("Connect with TLS, and trust the CA in this PEM file."),
            metavar="FILE",
            section=_KAFKA,
        ),
    ] = None,
    kafka_cert_file: Annotated[
        Path | None,
        _setting("DUTO_KAFKA_CERT_FILE", tr("The PEM file of a client certificate."), metavar="FILE", section=_KAFKA),
    ] = None,
    kafka_key_file: Annotated[
        Path | None,
        _setting(
            "DUTO_KAFKA_KEY_FILE",
            tr("The PEM file of the client's private key, with any password in DUTO_KAFKA_KEY_PASSWORD."),
            metavar="FILE",
            section=_KAFKA,
        ),
    ] = None,
    new_cluster: Annotated[
        bool,
        _setting(
            "DUTO_NEW_CLUSTER",
            tr("Accept a different cluster from last time. Every topic starts empty."),
            "--new-cluster",
            section=_KAFKA,
        ),
    ] = False,
    runner: Annotated[
        str | None,
        _setting(
            "DUTO_RUNNER",
            tr("Where nodes run: local or kubernetes."),
            metavar="RUNNER",
            show_default="local",
            section=_KUBERNETES,
        ),
    ] = None,
    image: Annotated[
        str | None,
        _setting(
            "DUTO_KUBERNETES_IMAGE", tr("The container image of the nodes' pods."), metavar="IMAGE", section=_KUBERNETES
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        _setting(
            "DUTO_KUBERNETES_NAMESPACE",
            tr("The namespace of the nodes' pods."),
            metavar="NAME",
            show_default=tr("the control plane's own, or else the one in the kubeconfig"),
            section=_KUBERNETES,
        ),
    ] = None,
    scaling: Annotated[
        str | None,
        _setting(
            "DUTO_KUBERNETES_SCALING",
            tr("What scales the pods: auto, duto, keda or hpa."),
            metavar="SCALER",
            show_default=tr("auto, which is keda if that is installed"),
            section=_KUBERNETES,
        ),
    ] = None,
    advertise_url: Annotated[
        str | None,
        _setting(
            "DUTO_ADVERTISE_URL",
            tr("Run as one of several replicas, which the others reach at this URL."),
            metavar="URL",
            section=_KUBERNETES,
        ),
    ] = None,
) -> None:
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
                "Duto is up at {url}. {admin_token}. Ctrl-C stops it.",
                url=server.url,
                admin_token=server.admin_token,
            ),
            SUCCESS,
        )
        _offer_sign_in(settings, server.url, server.address)
        server.watch()


def _offer_sign_in(settings: ServerSettings, url: str, address: str) -> None:
    token = settings.token.get_secret_value() if settings.token else read_line(Home(settings.home).token)
    if may_print_link(settings, address):
        with suppress(ApiError):  # This start may not have been given the current admin token.
            return show_link(Client(url, token))
    return say(tr("For a link that signs you in to the console, run: duto console"))


def may_print_link(settings: ServerSettings, address: str) -> bool:
    """Tells whether it is safe to print a sign-in link, which works for whoever reads it first.

    It is if only this machine can reach the server, and the output goes to no shared log.
    """
    return ip_address(address).is_loopback and not settings.advertise_url and output_is_private()


@app.command(
    help=tr(
        "Run the example pipeline and medallion project on a temporary Duto, Kafka and PostgreSQL.\n\n"
        "The demo does not touch your own DUTO_HOME, and deletes its data when it ends."
    )
)
def demo(
    then_exit: Annotated[
        bool,
        Option(
            "--exit", help=tr("Exit when the demo is over, rather than wait for Ctrl-C. It fails if a count is wrong.")
        ),
    ] = False,
    port: Annotated[
        int, Option(metavar="PORT", help=tr("The port of the API. 0 picks a free one."), min=0, max=65535)
    ] = 0,
    orders: Annotated[int, Option(metavar="COUNT", help=tr("How many orders to send."), min=100, max=1_000_000)] = 5000,
) -> None:
    from duto_controlplane.cli.demo.tour import run_demo
    from duto_controlplane.server.up import interrupt_on_signals, log_to_console

    log_to_console(logging.WARNING)
    interrupt_on_signals()
    try:
        run_demo(port, orders, stay=not then_exit)
    except KeyboardInterrupt:
        raise typer.Exit(130 if then_exit else 0) from None
