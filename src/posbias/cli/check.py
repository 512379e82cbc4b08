"""`posbias check`."""

from posbias.cli import options as o
from posbias.cli.output import run_command

EXAMPLES = """\
Example:
  posbias check HuggingFaceTB/SmolLM2-135M --length 4k
"""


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
    """Say what works on a model, and how much memory it needs.

    Only the config is downloaded. The checks run on a tiny copy of the
    architecture with random weights.
    """
    run_command("check", locals())
