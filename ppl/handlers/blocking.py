"""Hiding sites."""

from collections.abc import Collection

from ppl.handlers.site import Site
from ppl.handlers.stack import Forward, Handler, settle


class block(Handler):
    """Hide sites from the handlers outside: those in `hide`, those not in `expose`, or by default all.

    A hidden site needs its value from a handler inside this one.
    """

    def __init__(self, hide: Collection[str] | None = None, expose: Collection[str] | None = None) -> None:
        self.hide, self.expose = ([names] if isinstance(names, str) else names for names in (hide, expose))

    def process(self, site: Site, forward: Forward) -> Site:
        exposed = site.name in (self.expose or ()) or (self.hide is not None and site.name not in self.hide)
        return forward(site) if exposed else settle(site)
