// Command relay joins Wine's named pipes to the tests' ports on loopback.
//
//	relay <address> [<pipe> <address>]...
//
// A connection to the first address names a pipe in its first line, and is joined to it. A connection to each pipe is
// joined to its address. Under the name powershell.exe it passes its arguments and input on to the tests instead.
package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/Microsoft/go-winio"
)

func main() {
	if strings.HasPrefix(filepath.Base(os.Args[0]), "powershell") {
		os.Exit(passOn())
	}
	for pairs := os.Args[2:]; len(pairs) > 0; pairs = pairs[2:] {
		pipe := must(winio.ListenPipe(pairs[0], nil))
		// Wine gives the first client to the instance that only reserves the pipe's name.
		_ = must(winio.DialPipe(pairs[0], nil)).Close()
		go serve(pipe, func(client net.Conn) {
			if server, err := net.Dial("tcp", pairs[1]); err == nil {
				join(client, client, server)
			}
		})
	}
	serve(must(net.Listen("tcp", os.Args[1])), func(client net.Conn) {
		reader := bufio.NewReader(client)
		name, _ := reader.ReadString('\n')
		if server, err := winio.DialPipe(strings.TrimSpace(name), nil); err == nil {
			fmt.Fprint(client, "+")
			join(reader, client, server)
		}
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func serve(listener net.Listener, handle func(net.Conn)) {
	for {
		client := must(listener.Accept())
		go func() {
			defer client.Close()
			handle(client)
		}()
	}
}

func join(from io.Reader, client, server net.Conn) {
	go func() {
		_, _ = io.Copy(server, from)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// passOn sends its arguments and then its input, and gets an exit code as one byte and then the output.
func passOn() int {
	tests := must(net.Dial("tcp", os.Getenv("PANNIER_POWERSHELL")))
	must(0, json.NewEncoder(tests).Encode(append(os.Args[1:], string(must(io.ReadAll(os.Stdin))))))
	answer := must(io.ReadAll(tests))
	must(io.Copy(os.Stdout, bytes.NewReader(answer[1:])))
	return int(answer[0])
}
