// Go's standard library and quic-go, as a client of the lab and as a front.
package main

import (
	"log"
	"math/rand"
	"os"
	"time"

	"github.com/lucas-clemente/quic-go"
)

// Probes for the path's MTU are full-sized datagrams, which many other stacks never send.
var probes = rand.New(rand.NewSource(time.Now().UnixNano())).Intn(3) == 0

func newQuicConfig(ping time.Duration) *quic.Config {
	return &quic.Config{KeepAlivePeriod: ping, MaxIdleTimeout: time.Minute, DisablePathMTUDiscovery: !probes}
}

func main() {
	if os.Args[1] == "client" {
		runClient()
	} else {
		log.Fatal(runFront(os.Args[2:]))
	}
}
