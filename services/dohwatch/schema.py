"""The bodies and limits of `POST /classify`: one schema for the server, its OpenAPI page and the client."""

import re
from codecs import BOM_UTF8
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from dohwatch.detect.result import Result
from dohwatch_common.errors import InputError
from dohwatch_flows.flow import Flow

Body = bytes | bytearray

MAX_FLOWS = 10_000
MAX_JSON_BYTES = 4 << 20
MAX_CAPTURE_BYTES = 256 << 20
MAX_CAPTURE_ROWS = 100_000
MAX_DEADLINE_MS = 3_600_000
CAPTURE_TYPE = "application/vnd.tcpdump.pcap"

_LONGEST_DETAIL = 300
_OPENS_WELL = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"(?:flows|deadline_ms)"')
_SHAPE = '; the body is {"flows": [...]}, or a capture as `curl --data-binary` sends it'
_KEY = re.compile(rb'"(\w{1,40})"\s*:')
_LOOK_BACK_BYTES = 4096


class ClassifyRequest(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """Flows to judge."""

    flows: Annotated[list[Flow], Meta(max_length=MAX_FLOWS)]
    deadline_ms: (
        Annotated[
            float,
            Meta(
                gt=0,
                le=MAX_DEADLINE_MS,
                description="How soon the answer is needed. By default, a second more than the work takes.",
            ),
        ]
        | None
    ) = None


class ClassifyResponse(Struct, gc=False):
    """A result for each flow, in order."""

    results: list[Result]


class ScanOptions(Struct, forbid_unknown_fields=True):
    """The query string of a posted capture."""

    all: Annotated[bool, Meta(description="For a capture: also list `other` and `undecided` rows.")] = False
    names: Annotated[bool, Meta(description="For a capture: count names and ports as evidence.")] = True
    samples: Annotated[bool, Meta(description="For a capture: add a sample of records, for plots.")] = False
    grouped: Annotated[bool, Meta(description="For a capture: answer with findings by host and server.")] = (
        False
    )
    own_resolvers: Annotated[
        str,
        Meta(description="For a capture: addresses and ranges, with commas between, as `--own-resolvers`."),
    ] = ""
    proxies: Annotated[str, Meta(description="For a capture: likewise, as `--proxy`.")] = ""


class Problem(Struct):
    """Why a request was refused."""

    detail: str


_decode = msgspec.json.Decoder(ClassifyRequest).decode


def parse(body: Body) -> ClassifyRequest:
    try:
        return _decode(body.removeprefix(BOM_UTF8))
    except msgspec.ValidationError as error:
        detail = str(error)
    except msgspec.DecodeError as error:
        detail = f"{error}{_whereabouts(body, str(error))}" if body else "the body is empty"
    except UnicodeError:
        detail = "the body is not valid UTF-8"
    except RecursionError:
        detail = "JSON is nested too deeply"
    raise InputError(detail[:_LONGEST_DETAIL] + ("" if _OPENS_WELL.match(body) else _SHAPE))


def _whereabouts(body: Body, message: str) -> str:
    """The parser gives only a byte offset, which does not help someone whose encoder wrote a NaN."""
    offset = re.search(r"\(byte (\d+)\)", message)
    if offset is None:
        return ""
    at = int(offset[1])
    keys = _KEY.findall(body, max(at - _LOOK_BACK_BYTES, 0), at)
    field = f" after `{keys[-1].decode()}`" if keys else ""
    return field + ("; JSON has no NaN or Infinity" if body.startswith((b"NaN", b"Inf"), at) else "")
