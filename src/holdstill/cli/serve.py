"""`holdstill serve`."""

import logging
import signal
import threading
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option, get_app_dir

from holdstill.cli import options
from holdstill.workflows.extras import require_extra
from holdstill.workflows.node.config import Destination, NodeConfig, TlsConfig

_ACCESS, _SPOOL = "Access", "Spool"


def serve(
    port: Annotated[int, Option(min=1, max=65535, metavar="N", help="The port to listen on.")],
    forward: Annotated[str, Option(metavar="AET@HOST:PORT", help="Where results are sent.")],
    series: Annotated[
        str, Option(metavar="REGEX", help="Correct only series whose description matches.")
    ] = NodeConfig.series_pattern,
    fast: options.Fast = False,
    model: options.Model = "default",
    device: options.Device = "auto",
    host: Annotated[
        str, Option(help="The address to listen on.", rich_help_panel=_ACCESS)
    ] = NodeConfig.host,
    ae_title: Annotated[
        str, Option(help="This node's AE title.", rich_help_panel=_ACCESS)
    ] = NodeConfig.title,
    allow: Annotated[
        list[str] | None,
        Option(
            metavar="AET",
            help="An AE title that may send; repeat for more. Needed beyond loopback.",
            rich_help_panel=_ACCESS,
        ),
    ] = None,
    tls_cert: Annotated[
        Path | None, Option(help="This node's certificate; turns TLS on.", rich_help_panel=_ACCESS)
    ] = None,
    tls_key: Annotated[Path | None, Option(help="Its key.", rich_help_panel=_ACCESS)] = None,
    tls_ca: Annotated[
        Path | None,
        Option(help="The authority that must have signed each peer.", rich_help_panel=_ACCESS),
    ] = None,
    forward_tls: Annotated[
        bool, Option(help="With TLS on, use it for forwarding too.", rich_help_panel=_ACCESS)
    ] = NodeConfig.forward_tls,
    spool: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The spool directory; by default in the application directory.",
            rich_help_panel=_SPOOL,
        ),
    ] = None,
    spool_limit: Annotated[
        float, Option(min=0, max=1e6, metavar="GB", help="Its size.", rich_help_panel=_SPOOL)
    ] = NodeConfig.max_spool_bytes / 1e9,
    settle: Annotated[
        float,
        Option(min=0, help="Idle seconds before a series is checked.", rich_help_panel=_SPOOL),
    ] = NodeConfig.settle_seconds,
    incomplete_series_timeout: Annotated[
        float,
        Option(
            "--patience",
            min=0,
            help="Timeout in seconds for the missing instances of a series.",
            rich_help_panel=_SPOOL,
        ),
    ] = NodeConfig.incomplete_series_timeout,
    keep: Annotated[
        float,
        Option(min=0, help="Seconds to keep a series for late instances.", rich_help_panel=_SPOOL),
    ] = NodeConfig.keep_seconds,
) -> None:
    """Be a DICOM node: receive series, correct them, and forward the derived series."""
    if (tls_key or tls_ca) and not tls_cert:
        raise BadParameter("--tls-key and --tls-ca need --tls-cert")
    config = NodeConfig(
        port=port,
        forward=Destination.parse(forward),
        spool=(spool or Path(get_app_dir("holdstill")) / f"spool-{port}").absolute(),
        host=host,
        title=ae_title,
        allowed_titles=tuple(allow or ()),
        series_pattern=series,
        settle_seconds=settle,
        incomplete_series_timeout=incomplete_series_timeout,
        keep_seconds=keep,
        max_spool_bytes=int(spool_limit * 1e9),
        tls=TlsConfig(tls_cert, tls_key, tls_ca) if tls_cert else None,
        forward_tls=forward_tls,
    )
    require_extra("pacs", "serve")
    from holdstill.workflows.node import service
    from holdstill.workflows.tasks import Settings

    # Only holdstill's own log is shown: those of the DICOM libraries can quote headers.
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger("holdstill").addHandler(handler)
    logging.getLogger("holdstill").setLevel(logging.INFO)

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    service.run_node(config, Settings(fast=fast, model=model, device=device), stop)
