"""Using one model several times inside another."""

from dataclasses import replace

from ppl.handlers.site import Site
from ppl.handlers.stack import Forward, Handler


class scope(Handler):
    """Put `prefix` and `divider` before the name of each site inside."""

    def __init__(self, prefix: str, divider: str = "/") -> None:
        self.prefix = prefix + divider

    def process(self, site: Site, forward: Forward) -> Site:
        served = site.stands_for and self.prefix + site.stands_for
        finished = forward(replace(site, name=self.prefix + site.name, stands_for=served))
        return replace(finished, name=site.name, stands_for=site.stands_for)
