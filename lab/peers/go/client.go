package main

// The line protocol is described in lab/clients/peers.py.

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lucas-clemente/quic-go"
	"github.com/lucas-clemente/quic-go/http3"
	"golang.org/x/net/http2"
)

var sessions = tls.NewLRUClientSessionCache(16)

// streams sends each request's body on a QUIC stream of its own, as DoQ does.
type streams struct {
	alpn       string
	config     *quic.Config
	dial       sync.Once
	connection quic.Connection
	err        error
}

func (s *streams) RoundTrip(request *http.Request) (*http.Response, error) {
	s.dial.Do(func() {
		port := request.URL.Port()
		if port == "" {
			port = "443"
		}
		config := &tls.Config{NextProtos: []string{s.alpn}, ClientSessionCache: sessions}
		s.connection, s.err = quic.DialAddr(net.JoinHostPort(request.URL.Hostname(), port), config, s.config)
	})
	if s.err != nil {
		return nil, s.err
	}
	stream, err := s.connection.OpenStreamSync(context.Background())
	if err != nil {
		return nil, err
	}
	if _, err = io.Copy(stream, request.Body); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(stream)}, stream.Close()
}

func (s *streams) Close() error {
	if s.connection == nil {
		return nil
	}
	return s.connection.CloseWithError(0, "")
}

func newTransport(alpn string, ping time.Duration) http.RoundTripper {
	config := &tls.Config{ClientSessionCache: sessions}
	quicConfig := newQuicConfig(ping)
	switch alpn {
	case "http/1.1":
		return &http.Transport{TLSClientConfig: config, MaxConnsPerHost: 4, MaxIdleConnsPerHost: 4}
	case "h2":
		return &http2.Transport{TLSClientConfig: config, ReadIdleTimeout: ping}
	case "h3":
		return &http3.RoundTripper{TLSClientConfig: config, QuicConfig: quicConfig}
	}
	return &streams{alpn: alpn, config: quicConfig}
}

func exchange(transport http.RoundTripper, method, url, encoded string, headers []string) (int, []byte, error) {
	body, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return 0, nil, err
	}
	request, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	if len(body) == 0 {
		request.Body = nil
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}

func runClient() {
	transports := map[string]http.RoundTripper{}
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 1<<22)
	for lines.Scan() {
		fields := strings.Split(lines.Text(), "\t")
		id, connection, alpn, method := fields[0], fields[1], fields[2], fields[4]
		if transports[connection] == nil {
			ping, _ := strconv.Atoi(fields[3])
			transports[connection] = newTransport(alpn, time.Duration(ping)*time.Second)
		}
		transport := transports[connection]
		if method == "CLOSE" {
			if closer, ok := transport.(io.Closer); ok {
				closer.Close()
			} else {
				(&http.Client{Transport: transport}).CloseIdleConnections()
			}
			continue
		}
		go func() {
			status, body, err := exchange(transport, method, fields[5], fields[6], fields[7:])
			if err != nil {
				status, body = 0, []byte(err.Error())
			}
			fmt.Printf("%s\t%d\t%s\n", id, status, base64.StdEncoding.EncodeToString(body))
		}()
	}
}
