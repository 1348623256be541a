from itertools import islice
from random import Random

import pytest

from tests.flows.plain_dns.lookups import asked, found_in
from tests.flows.plain_dns.tools import TOOLS

# These send so little that a dozen queries are not always enough.
QUERIES_NEEDED = {
    "Cobalt Strike, short commands": 24,
    "Cobalt Strike, short commands in addresses": 200,
    "tuns, idle": 50,
}


@pytest.mark.parametrize("tool", TOOLS)
def test_an_imitation_of_a_well_known_tool_is_found(tool):
    queries = QUERIES_NEEDED.get(tool, 12)
    for skipped in range(3):
        lookups = islice(TOOLS[tool](Random(skipped)), skipped, skipped + queries)
        assert len(found_in(asked(lookups, every_s=1))) == 1
