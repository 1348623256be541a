"""The flows and columns of DoHLyzer, the meter behind the CIRA-CIC-DoHBrw-2020 tables."""
