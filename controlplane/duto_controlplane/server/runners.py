"""Creates the runner that the settings choose: local processes, or Kubernetes."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from duto_controlplane.config.home import Home
from duto_controlplane.config.sandbox import inherited_variable_names, sandbox_grants
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.errors import CannotStart
from duto_deploy.host.processes import child_environment
from duto_deploy.local import LocalRunner
from duto_deploy.runner import Runner
from duto_i18n import tr
from duto_runtime.sdk.nodetype import is_installed


@contextmanager
def runner_factory(settings: ServerSettings, home: Home, master_key: str) -> Iterator[Callable[[str], Runner]]:
    """Yields a function that creates the runner from the store's identity.

    Whatever can be checked without that identity is checked first, so a standby replica finds a mistake early. A runner
    changes nothing outside `home` until its first `apply`.
    """
    names = inherited_variable_names(settings)
    if settings.runner == "local":
        yield lambda _: LocalRunner(home.nodes, home.owner, names, grants=sandbox_grants(settings))
        return
    if not is_installed("lightkube"):
        raise CannotStart(
            tr("the Kubernetes runner needs an extra. In Duto's folder, run: pip install '.[kubernetes]'")
        )
    from duto_deploy.kubernetes.api import Api
    from duto_deploy.kubernetes.options import Options
    from duto_deploy.kubernetes.runner import KubernetesRunner, choose_scaling, require_namespace

    with closing(Api(settings.kubernetes_namespace)) as api:
        require_namespace(api, None)
        scaling = choose_scaling(api, settings.kubernetes_scaling)

        def create(store: str) -> Runner:
            options = Options(
                store=store,
                key=master_key,
                image=settings.kubernetes_image or "",
                scaling=scaling,
                lag_per_copy=settings.kubernetes_lag_per_copy,
                environment={name: value for name, value in child_environment(names).items() if name in names},
                sandbox_read=list(map(str, settings.sandbox_read)),
                sandbox_write=list(map(str, settings.sandbox_write)),
                pod=settings.kubernetes_pod,
                container=settings.kubernetes_container,
                service=settings.kubernetes_service,
            )
            return KubernetesRunner(api, options)

        yield create
