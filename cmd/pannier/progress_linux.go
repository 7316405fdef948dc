package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// quickWork is how long a command shows nothing.
	quickWork = time.Second
	// A terminal's line is drawn again in place. A log gets a new line, and far fewer.
	redrawEvery, logEvery = 200 * time.Millisecond, 10 * time.Second
	clearLine             = "\r\x1b[K"
)

// progress says on standard error how far long work has come. It never writes to standard output.
type progress struct {
	to      io.Writer
	columns int // of the terminal, or 0 if it is none
	// logged says to write where no terminal is, too. Output that a program may read with 2>&1 goes without.
	logged bool

	mu    sync.Mutex
	drawn bool
}

func newProgress(logged bool) *progress {
	p := &progress{to: os.Stderr, logged: logged}
	if size, err := unix.IoctlGetWinsize(unix.Stderr, unix.TIOCGWINSZ); err == nil && os.Getenv("TERM") != "dumb" {
		if p.columns = int(size.Col); p.columns == 0 {
			p.columns = 80
		}
	}
	return p
}

// during shows what describe says for as long as work runs, and leaves a terminal as it found it.
func (p *progress) during(describe func() string, work func()) {
	done := make(chan struct{})
	var showing sync.WaitGroup
	if p.columns > 0 || p.logged {
		showing.Go(func() { p.show(describe, done) })
	}
	work()
	close(done)
	showing.Wait()
	p.aside(func() {})
}

func (p *progress) show(describe func() string, done <-chan struct{}) {
	start, wait, every := time.Now(), quickWork, redrawEvery
	if p.columns == 0 {
		wait, every = logEvery, logEvery
	}
	for ; ; wait = every {
		select {
		case <-done:
			return
		case <-time.After(wait):
			p.draw(fmt.Sprintf("%s (%s)", describe(), time.Since(start).Truncate(time.Second)))
		}
	}
}

func (p *progress) draw(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn = p.columns > 0; p.drawn {
		fmt.Fprintf(p.to, "%s%.*s", clearLine, p.columns-1, line) // a line that wraps could not be cleared
	} else {
		fmt.Fprintln(p.to, line)
	}
}

// aside takes the line away while write prints something else.
func (p *progress) aside(write func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		fmt.Fprint(p.to, clearLine)
	}
	p.drawn = false
	write()
}
