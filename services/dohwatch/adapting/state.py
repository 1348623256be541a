"""Reads the corrections in an agent's state as labelled data."""

from math import isnan
from pathlib import Path

from dohwatch.datasets.dataset import Dataset
from dohwatch.datasets.flows import LabelledFlow, captures_of_flows
from dohwatch.federation.flow_store.corrected import corrected_in

SOURCE = "corrections"  # it goes into the bundle's manifest, so it names no folder or address


def read_state(state: Path) -> Dataset:
    flows = [
        LabelledFlow(
            sizes=each.sizes,
            times_ms=None if isnan(each.times_ms[0]) else each.times_ms,
            transport="quic" if each.quic else "tcp",
            label=each.label,
            source=SOURCE,
            client_ip=each.ends.client_ip,
            server_ip=each.ends.server_ip,
            server_port=each.ends.server_port,
            # Posted flows have no addresses, and those that one correction picks are then one server's.
            server=None if each.ends.server_ip else f"{each.correction} {each.ends.sni}",
            sni=each.ends.sni,
        )
        for each in corrected_in(state)
    ]
    return Dataset.of(captures_of_flows(flows))
