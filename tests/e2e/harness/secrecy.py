# SPDX-License-Identifier: BSD-3-Clause
"""
Which destinations must be secret after a history of events. This models the promise, and knows
nothing of how the daemon keeps it:

- A prefix that is routed into a tunnel is secret, unless a longer route takes the destination.
- Once it is in no tunnel, it stays secret until it is released, as long as its traffic would take
  a wan port, a default route or half of one.
"""

from ipaddress import ip_address, ip_network


def longest(prefixes, address):
    """The length of the longest prefix that holds the address, or -1."""
    networks = map(ip_network, prefixes)
    return max((each.prefixlen for each in networks if ip_address(address) in each), default=-1)


def covers(prefixes, address):
    return longest(prefixes, address) >= 0


class Secrecy:
    def __init__(self):
        self.routed = set()   # into a tunnel, whether that runs or not
        self.rivals = set()   # other routes, as (prefix, whether it leads to a wan port)
        self._held = set()    # in no tunnel any more, and still secret
        self._touched = set()  # all that may have a guard

    def route(self, prefixes):
        self._held |= self.routed
        self.routed = set(prefixes)
        self._touched |= self.routed
        self._let_go()

    def perhaps_route(self, prefixes):
        """For a start that is cut short: it may or may not have taken up these prefixes."""
        self.route(self.routed & set(prefixes))
        self._touched |= set(prefixes)

    def add_rival(self, prefix, to_wan):
        self.rivals.add((prefix, to_wan))
        self._let_go()

    def release(self):
        self._held = set()
        self._touched = set(self.routed)

    def _let_go(self):
        """A prefix has a new home in a wider tunnel, or by a route that does not expose it."""
        def has_home(held):
            return (any(held.version == each.version and held.subnet_of(each) for each in tunnels)
                    or any(each.prefixlen > 1 and held.overlaps(each) for each in others))
        tunnels = [ip_network(prefix) for prefix in self.routed]
        others = [ip_network(prefix) for prefix, to_wan in self.rivals if not to_wan]
        self._held = {prefix for prefix in self._held if not has_home(ip_network(prefix))}

    def _wins(self, prefixes, address):
        rivals = [prefix for prefix, _ in self.rivals]
        return longest(prefixes, address) >= max(longest(rivals, address), 0)

    def is_tunnelled(self, address):
        return self._wins(self.routed, address)

    def is_secret(self, address):
        if covers(self.routed, address):
            return self.is_tunnelled(address)
        return self._wins(self._held, address)

    def is_free(self, address):
        """Whether nothing may hold its traffic back."""
        return not covers(self._touched, address)
