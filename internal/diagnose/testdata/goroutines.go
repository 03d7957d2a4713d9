// Hangs of Go tests, each among the bystanders of a real program. The argument names the one to run.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"
)

func ready() { fmt.Fprintln(os.Stderr, "ready") }

// A broker's goroutines all point to it, though each uses few of its channels.
type broker struct {
	mu          sync.Mutex
	subscribers []chan string
	in, stats   chan string
	quit        chan struct{}
	running     sync.WaitGroup
}

func newBroker() *broker {
	b := &broker{in: make(chan string), stats: make(chan string, 1), quit: make(chan struct{})}
	b.running.Add(2)
	go b.deliver()
	go b.report()
	go b.measure()
	return b
}

func (b *broker) deliver() {
	defer b.running.Done()
	for {
		select {
		case message := <-b.in:
			b.mu.Lock()
			for _, subscriber := range b.subscribers {
				subscriber <- message
			}
			b.mu.Unlock()
		case <-b.quit:
			return
		}
	}
}

func (b *broker) measure() {
	for {
		time.Sleep(time.Hour)
		select {
		case b.stats <- "alive":
		case <-b.quit:
		}
	}
}

func (b *broker) report() {
	defer b.running.Done()
	ticker := time.NewTicker(time.Hour)
	for {
		select {
		case <-ticker.C:
		case <-b.stats:
		case <-b.quit:
			return
		}
	}
}

func (b *broker) subscribe() chan string {
	b.mu.Lock()
	defer b.mu.Unlock()
	subscriber := make(chan string)
	b.subscribers = append(b.subscribers, subscriber)
	return subscriber
}

func slowSubscriber(*testing.T) {
	b := newBroker()
	b.subscribe()
	b.in <- "first"
	close(b.quit)
	ready()
	b.running.Wait()
}

func stoppedOnlyOne(*testing.T) {
	b := newBroker()
	for range 2 {
		b.running.Add(1)
		go b.report()
	}
	b.quit <- struct{}{}
	ready()
	b.running.Wait()
}

func neverPublished(*testing.T) {
	messages := newBroker().subscribe()
	ready()
	<-messages
}

func announce(started *sync.WaitGroup) {
	started.Done()
	for {
		time.Sleep(time.Hour)
	}
}

func countedTwice(*testing.T) {
	var started sync.WaitGroup
	started.Add(2)
	go announce(&started)
	ready()
	started.Wait()
}

func produce(results chan int, producers *sync.WaitGroup) {
	defer producers.Done()
	results <- 1
}

func waitBeforeDraining(t *testing.T) {
	var producers sync.WaitGroup
	results := make(chan int)
	producers.Add(1)
	go produce(results, &producers)
	ready()
	producers.Wait()
	t.Log(<-results)
}

//go:noinline
func serve(ctx context.Context) int {
	ready()
	<-ctx.Done()
	return 0
}

func cancelTooLate(t *testing.T) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan int)
	go func() { done <- serve(ctx) }()
	t.Run("inner", func(*testing.T) {
		select {
		case <-done:
		case <-time.After(time.Hour):
		}
	})
}

type limitedGroup struct {
	slots chan struct{}
	tasks sync.WaitGroup
}

func (g *limitedGroup) start(task func()) {
	g.slots <- struct{}{}
	g.tasks.Add(1)
	go func() {
		defer func() {
			<-g.slots
			g.tasks.Done()
		}()
		task()
	}()
}

func (g *limitedGroup) crawl() {
	ready()
	g.start(func() {})
}

func nestedLimit(*testing.T) {
	g := &limitedGroup{slots: make(chan struct{}, 1)}
	g.start(g.crawl)
	g.tasks.Wait()
}

type gate chan int

func (g gate) ServeHTTP(http.ResponseWriter, *http.Request) {
	ready()
	<-g
}

func stuckHandler(*testing.T) {
	_, _ = http.Get(httptest.NewServer(make(gate)).URL)
}

func unclosedBody(*testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	client := http.Client{Transport: &http.Transport{MaxConnsPerHost: 1}}
	_, _ = client.Get(server.URL)
	ready()
	_, _ = client.Get(server.URL)
}

func echoLine(listener net.Listener) {
	conn, _ := listener.Accept()
	ready()
	line, _ := bufio.NewReader(conn).ReadString('\n')
	fmt.Fprint(conn, line)
}

func missingNewline(*testing.T) {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	go echoLine(listener)
	conn, _ := net.Dial("tcp", listener.Addr().String())
	_, _ = bufio.NewReader(conn).ReadString('\n')
}

func unreadPipe(*testing.T) {
	r, w := io.Pipe()
	ready()
	fmt.Fprint(w, "text")
	_, _ = io.ReadAll(r)
}

func heirOfOutput(*testing.T) {
	cmd := exec.Command("sh", "-c", "(echo ready >&2; exec sleep 1000) &")
	cmd.Stdout, cmd.Stderr = io.Discard, os.Stderr
	_ = cmd.Run()
}

var drained int

//go:noinline
func drain(items, done chan int) {
	defer close(done)
	ready()
	for {
		select {
		case _, open := <-items:
			if !open {
				break
			}
			drained++
		default:
		}
	}
}

func breakInSelect(*testing.T) {
	items, done := make(chan int), make(chan int)
	close(items)
	go drain(items, done)
	<-done
}

var tests = map[string]func(*testing.T){
	"slowSubscriber": slowSubscriber, "neverPublished": neverPublished, "countedTwice": countedTwice,
	"waitBeforeDraining": waitBeforeDraining, "cancelTooLate": cancelTooLate, "nestedLimit": nestedLimit,
	"stuckHandler": stuckHandler, "unclosedBody": unclosedBody, "missingNewline": missingNewline,
	"unreadPipe": unreadPipe, "heirOfOutput": heirOfOutput, "stoppedOnlyOne": stoppedOnlyOne,
	"breakInSelect": breakInSelect,
}

func main() {
	newBroker()
	httptest.NewServer(http.NotFoundHandler())
	test := testing.InternalTest{Name: "TestHang", F: tests[os.Args[1]]}
	testing.Main(func(string, string) (bool, error) { return true, nil }, []testing.InternalTest{test}, nil, nil)
}
