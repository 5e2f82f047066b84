"""The primitives that a model is written in, and the handlers that give them meaning."""

from ppl.handlers.blocking import block
from ppl.handlers.conditioning import condition
from ppl.handlers.decisions import decide, utility
from ppl.handlers.intervention import do
from ppl.handlers.plates import index, plate
from ppl.handlers.primitives import deterministic, factor, observe, param, sample
from ppl.handlers.reparameterisation import reparam
from ppl.handlers.scans import scan
from ppl.handlers.scoping import scope
from ppl.handlers.seeding import seed
from ppl.handlers.site import Site
from ppl.handlers.stack import Handler
from ppl.handlers.substitution import substitute
from ppl.handlers.tracing import trace
from ppl.handlers.weighting import mask, scale

__all__ = [
    "Handler", "Site", "block", "condition", "decide", "deterministic", "do", "factor", "index", "mask",
    "observe", "param", "plate", "reparam", "sample", "scale", "scan", "scope", "seed", "substitute", "trace",
    "utility",
]  # fmt: skip
