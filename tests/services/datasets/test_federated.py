import asyncio
import json
from contextlib import suppress

import numpy as np
import pytest

from dohwatch.datasets.federated import read_data
from dohwatch.detect.names import Resolvers
from dohwatch.federation.flow_store.recorder import FlowRecorder
from dohwatch.federation.shares import deal
from dohwatch.federation.sources import from_store
from dohwatch_common.errors import InputError
from dohwatch_flows.flow import Flow
from dohwatch_models.examples import numbered
from tests.models.federated.samples import rows


def read(tmp_path, *texts):
    for at, text in enumerate(texts):
        (tmp_path / str(at)).write_text(text)
    return read_data([tmp_path / str(at) for at in range(len(texts))])


@pytest.mark.parametrize(
    "fields",
    [
        [{"connection": 7}, {"connection": 7}, {"connection": 8}],
        [{"community_id": "1:a", "id": "1.0"}, {"community_id": "1:a", "id": "9.0"}, {"community_id": "1:b"}],
        [{"client_port": 5}, {"client_port": 5}, {"client_port": 6}],
        [{"id": "3.0"}, {"id": "3.1"}, {"id": "4.0"}],
        [{"id": "a/3/0", "slice": 0}, {"id": "a/3/1", "slice": 1}, {"id": "a/4/0", "slice": 0}],
        [{"sizes": [9, -9]}, {"sizes": [9, -9]}, {}],
    ],
)
def test_slices_of_one_connection_are_one_record_across_files(fields, tmp_path):
    lines = [json.dumps({"sizes": [50 + at, -90], "label": "dns", **each}) for at, each in enumerate(fields)]
    found = read(tmp_path, *lines)
    assert numbered(found.connection.tolist()).tolist() == [0, 0, 1]
    assert found.unnamed == (0 if fields[-1] else 3)


def test_rows_are_joined_by_their_ends_which_are_no_inputs(tmp_path):
    header = "SourcePort,DestinationPort,Duration,FlowBytesSent,Label\n"
    found = read(
        tmp_path,
        header
        + "5,443,1,2,Benign\n443,5,3,4,Malicious\n6,443,5,6,NonDoH\n,,7,8,DoH\n,,9,9,DoH\n7,443,1,1,\n",
    )
    assert numbered(found.connection.tolist()).tolist() == [0, 0, 1, 2, 3]
    assert found.unit == "the rows of one pair of ports"
    assert found.unnamed == 2
    assert found.columns == ("Duration", "FlowBytesSent")
    assert found.answers.tolist() == [[1, 0], [1, 1], [0, 0], [1, -1], [1, -1]]


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([""], "no labelled flow"),
        (["Duration,Label\n"], "no labelled flow"),
        (['{"sizes": [1]}'], "label"),
        (['{"stats": {}, "label": "dns"}'], "no `sizes`"),
        (["Duration,Label\n1,DoH\n", '{"sizes": [1], "label": "dns"}'], "cannot be mixed"),
        (["Duration,Label\n1,DoH\n", "FlowBytesSent,Label\n1,DoH\n"], "in common"),
    ],
)
def test_unusable_data_is_refused(texts, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, *texts)


@pytest.mark.parametrize("skewed", [False, True])
def test_a_connection_goes_whole_to_a_terminal_that_no_other_one_decides(skewed):
    data = rows(3000)
    owner = deal(data, 6, skewed=skewed)
    assert deal(data.take(np.r_[5:3000, 5:10]), 6, skewed=skewed).tolist() == [*owner[5:], *owner[5:10]]
    spread = np.ptp([data.answers[owner == at, 0].mean() for at in np.unique(owner)])
    assert spread > 0.4 if skewed else spread < 0.1


def test_a_private_trainer_takes_no_label_from_another_connection(tmp_path):
    recorder = FlowRecorder(tmp_path, 100, Resolvers)
    small, large = [100, -200] * 6, [300] + [-16_000] * 40
    flows = [
        Flow(sizes=small, sni="dns.google"),
        Flow(sizes=large, sni="a.example"),
        Flow(sizes=small[1:], sni="a.example"),
    ]
    recorder.add_flows(flows)
    with suppress(TimeoutError):  # it writes what is left when it is stopped
        asyncio.run(asyncio.wait_for(recorder.run(), 0.01))
    assert from_store(tmp_path, private=True).unnamed == 3
    assert from_store(tmp_path, private=False).answers[:, 0].tolist() == [1, 0, 0]
    assert from_store(tmp_path, private=True).answers.tolist() == [[1, -1, -1], [0, -1, -1]]
