#!/bin/sh
# Installs the lab's programs on Debian 12, and builds its Go and Java peers. Run it as root.
# Debian starts some of these servers as services when they are installed: use a machine set aside for this.
set -eu
cd "$(dirname "$0")/peers"

packages="iproute2 curl dnsdist unbound knot-resolver knot-dnsutils bind9-dnsutils dnss stubby smartdns
    iodine dns2tcp dnsmasq-base git nginx-light libnginx-mod-stream haproxy caddy nghttp2-proxy h2o mosquitto redis-server
    chromium firefox-esr libnss3-tools libokhttp-java
    golang-go golang-github-lucas-clemente-quic-go-dev golang-golang-x-net-dev"
command -v node >/dev/null || packages="$packages nodejs"
command -v javac >/dev/null || packages="$packages default-jdk-headless"
apt-get update
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $packages

mkdir -p built
GO111MODULE=off GOPATH=/usr/share/gocode CGO_ENABLED=0 /usr/bin/go build -o built/peer ./go
javac -d built -cp /usr/share/java/okhttp.jar:/usr/share/java/okio.jar java/Client.java
