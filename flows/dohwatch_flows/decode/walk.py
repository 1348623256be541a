"""The loop over a packet's layers."""

from dohwatch_common.native import Bytes, compiled
from dohwatch_flows.coverage import Kind
from dohwatch_flows.decode.headers import Headers, Layer, counted
from dohwatch_flows.decode.link import ethertype, link_layer, llc, mpls, ppp, pppoe, typed_header, wifi
from dohwatch_flows.decode.network import ip, ip_protocol
from dohwatch_flows.packets import Packet

MAX_LAYERS = 64


@compiled
def first_layer(data: Bytes, headers: Headers, packet: Packet) -> Layer:
    headers.at = headers.payload_at = packet.start
    headers.end = packet.start + packet.captured
    headers.wire_end = packet.start + packet.length
    headers.packets, headers.bytes = 1, packet.length
    headers.vlan = headers.tunnel = headers.scope = headers.protocol = headers.ethertype = 0
    headers.link, headers.depth = packet.link, 0
    headers.source_high = headers.source_low = headers.destination_high = headers.destination_low = 0
    return link_layer(data, headers, headers.link)


@compiled
def walk(data: Bytes, headers: Headers, layer: Layer) -> Layer:
    """Decode from this layer on, as far as a payload, a fragment or a reason to stop."""
    for _ in range(MAX_LAYERS):
        # In the usual order, so that a plain packet needs one turn.
        if layer == Layer.ETHERNET:
            layer = typed_header(data, headers, 12, 14)
        if layer == Layer.ETHERTYPE:
            layer = ethertype(data, headers)
        if layer == Layer.IP:
            layer = ip(data, headers)
        if layer == Layer.IP_PROTOCOL:
            layer = ip_protocol(data, headers)
        if layer <= Layer.FRAGMENT:
            return layer
        if layer == Layer.MPLS:
            layer = mpls(data, headers)
        elif layer == Layer.PPPOE:
            layer = pppoe(data, headers)
        elif layer == Layer.PPP:
            layer = ppp(data, headers)
        elif layer == Layer.WIFI:
            layer = wifi(data, headers)
        elif layer == Layer.LLC:
            layer = llc(data, headers)
    return counted(headers, Kind.MALFORMED)
