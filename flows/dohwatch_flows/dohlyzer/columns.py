"""The names of DoHLyzer's columns, spelled as it spells them."""

IDENTIFIERS = ("SourceIP", "DestinationIP", "SourcePort", "DestinationPort", "TimeStamp")
VOLUMES = ("Duration", "FlowBytesSent", "FlowSentRate", "FlowBytesReceived", "FlowReceivedRate")
SERIES = ("PacketLength", "PacketTime", "ResponseTimeTime")
MEASURES = (
    "Variance",
    "StandardDeviation",
    "Mean",
    "Median",
    "Mode",
    "SkewFromMedian",
    "SkewFromMode",
    "CoefficientofVariation",
)
STATISTICS = (*VOLUMES, *(series + measure for series in SERIES for measure in MEASURES))
LABEL = "DoH"
