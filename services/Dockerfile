# From the repository's root:
#
#   docker build -f services/Dockerfile -t dohwatch .                               agent, edge and cloud
#   docker build -f services/Dockerfile -t dohwatch-training --target training .    the same, with torch
#   docker build -f services/Dockerfile -t dohwatch-loadtest --target loadtest .    locust and stress-ng

FROM debian:bookworm-slim AS python
# libpcap compiles --filter, and netbase gives it the names of ports. socat takes Prometheus to Compose's `watch`.
# No program keeps a set-id bit: a container that captures cannot have no_new_privs.
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3 libpcap0.8 netbase libcap2-bin socat \
 && rm -rf /var/lib/apt/lists/* \
 && find / -xdev -type f -perm /6000 -exec chmod a-s {} +
# A new Docker volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --user-group --home-dir /var/lib/dohwatch --shell /usr/sbin/nologin dohwatch \
 && for folder in /var/lib/dohwatch /credentials /credentials/authority /credentials/terminal /credentials/edge \
        /credentials/cloud /credentials/redis /credentials/client /credentials/monitor; \
    do install -d -o 10001 -g 10001 "$folder"; done
ENV PATH=/opt/dohwatch/bin:$PATH
WORKDIR /var/lib/dohwatch


# Dependencies have layers of their own, so that a change to the source neither installs nor ships them again.
FROM python AS dependencies
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && python3 -m venv /opt/dohwatch
ENV PIP_NO_CACHE_DIR=1
COPY pyproject.toml services/requirements.py /source/
RUN python /source/requirements.py /source/pyproject.toml > /tmp/wanted && pip install -r /tmp/wanted


# Leaves dohwatch itself under /built. The cache holds the last build's kernels, and only changed ones compile.
FROM dependencies AS package
COPY . /source
RUN --mount=type=cache,id=dohwatch-kernels,target=/kernels \
    pip install --no-deps --no-warn-script-location --root /built /source \
 && cd /built/opt/dohwatch/lib/python3*/site-packages \
 && cp -r /kernels/. . \
 && PYTHONPATH=$PWD python /source/services/precompile.py \
 && find . -name '*.kernels' -exec cp --parents -t /kernels {} +


FROM dependencies AS training-dependencies
# PyPI's torch for Linux brings several GB of CUDA libraries, which the images do not need.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-deps --index-url "$TORCH_INDEX" torch \
 && python /source/requirements.py /source/pyproject.toml train > /tmp/wanted && pip install -r /tmp/wanted


FROM python AS training
COPY --from=training-dependencies /opt/dohwatch /opt/dohwatch
COPY --from=package /built/opt/dohwatch /opt/dohwatch
USER 10001:10001
ENTRYPOINT ["dohwatch"]


FROM dependencies AS loadtest-dependencies
RUN pip install "locust>=2.49"


FROM python AS loadtest
RUN apt-get update && apt-get install -y --no-install-recommends stress-ng && rm -rf /var/lib/apt/lists/*
COPY --from=loadtest-dependencies /opt/dohwatch /opt/dohwatch
COPY --from=package /built/opt/dohwatch /opt/dohwatch
COPY loadtest/locustfile.py /opt/dohwatch/locustfile.py
RUN dohwatch flows /opt/dohwatch/lib/python3*/site-packages/dohwatch/demo.pcap.gz > /opt/dohwatch/flows.jsonl
USER 10001:10001
ENTRYPOINT ["locust", "-f", "/opt/dohwatch/locustfile.py", "--flows", "/opt/dohwatch/flows.jsonl"]


# Compiled kernels load without numba.
FROM dependencies AS serving-dependencies
RUN pip uninstall -y numba pip


FROM python AS serving
COPY --from=serving-dependencies /opt/dohwatch /opt/dohwatch
COPY --from=package /built/opt/dohwatch /opt/dohwatch
# A process that is not root gets CAP_NET_RAW only from a file. It has to be a copy of the interpreter, for
# `dohwatch-capture` alone: such a file will not run at all in a container that has dropped the capability.
RUN cd /opt/dohwatch/bin \
 && cp -L python3 python-capture \
 && setcap cap_net_raw=ep python-capture \
 && sed '1s|.*|#!/opt/dohwatch/bin/python-capture|' dohwatch > dohwatch-capture \
 && chmod +x dohwatch-capture
USER 10001:10001
ENTRYPOINT ["dohwatch"]
