"""`posbias check`."""

from posbias.cli import options as o
from posbias.cli.output import run_command


def check(
    model: o.Model,
    length: o.Length = 256,
    revision: o.Revision = None,
    trust_remote_code: o.TrustRemoteCode = False,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Say what is supported for a model, and its memory, without downloading weights."""
    run_command("check", locals())
