package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"

	"github.com/lucas-clemente/quic-go"
	"github.com/lucas-clemente/quic-go/http3"
)

// runFront takes the ALPN name, address, port, the origin's port, a PEM file, the TLS version and tickets.
func runFront(arguments []string) error {
	alpn, address := arguments[0], net.JoinHostPort(arguments[1], arguments[2])
	origin := net.JoinHostPort("127.0.0.1", arguments[3])
	certificate, err := tls.LoadX509KeyPair(arguments[4], arguments[4])
	if err != nil {
		return err
	}
	config := &tls.Config{
		Certificates:           []tls.Certificate{certificate},
		NextProtos:             []string{alpn},
		SessionTicketsDisabled: arguments[6] == "0",
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: origin})
	switch alpn {
	case "h3":
		return (&http3.Server{Addr: address, TLSConfig: config, QuicConfig: newQuicConfig(0), Handler: proxy}).ListenAndServe()
	case "doq", "lab-quic":
		return relayQuic(address, config, origin)
	}
	if arguments[5] == "1.2" {
		config.MaxVersion = tls.VersionTLS12
	}
	listener, err := tls.Listen("tcp4", address, config)
	if err != nil {
		return err
	}
	if alpn == "dot" || alpn == "lab-tls" {
		return relayTls(listener, origin)
	}
	return http.Serve(listener, proxy)
}

func relayTls(listener net.Listener, origin string) error {
	for {
		outer, err := listener.Accept()
		if err != nil {
			return err
		}
		inner, err := net.Dial("tcp", origin)
		if err != nil {
			return err
		}
		pipe := func(to, from net.Conn) {
			io.Copy(to, from)
			to.Close()
		}
		go pipe(inner, outer)
		go pipe(outer, inner)
	}
}

func relayQuic(address string, config *tls.Config, origin string) error {
	listener, err := quic.ListenAddr(address, config, newQuicConfig(0))
	for err == nil {
		var connection quic.Connection
		if connection, err = listener.Accept(context.Background()); err == nil {
			go relayStreams(connection, origin)
		}
	}
	return err
}

// relayStreams posts each stream to the origin, and sends back the body of its response.
func relayStreams(connection quic.Connection, origin string) {
	for {
		stream, err := connection.AcceptStream(context.Background())
		if err != nil {
			return
		}
		go func() {
			defer stream.Close()
			message, _ := io.ReadAll(stream)
			if response, err := http.Post("http://"+origin, "", bytes.NewReader(message)); err == nil {
				defer response.Body.Close()
				io.Copy(stream, response.Body)
			}
		}()
	}
}
