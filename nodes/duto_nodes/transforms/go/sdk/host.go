package duto

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"
)

const (
	channelVariable = "DUTO_CHANNEL"
	sourceFile      = "./process.go"
	maxStackBytes   = 64 << 20
	// batchPatience is how long one request waits, in all, for goroutines that Process leaves running.
	batchPatience = 100 * time.Millisecond
)

var (
	node *channel
	book *ledger
)

// init runs before any of the Function's own code, which may hang or crash.
func init() {
	var socket, file int
	if _, err := fmt.Sscan(os.Getenv(channelVariable), &socket, &file); err != nil {
		return
	}
	os.Unsetenv(channelVariable)
	// The node decides when to stop. Unlike signal.Ignore, this is not inherited by programs that the Function runs.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM)
	debug.SetMaxStack(maxStackBytes)
	var err error
	if book, err = openLedger(file); err != nil {
		panic(err)
	}
	node = openChannel(socket)
}

// Serve is called by the main function that Duto adds to a Function. It never returns.
func Serve(process func(Message) ([]Message, error), setup ...func() error) {
	if node == nil {
		fmt.Fprintln(os.Stderr, "This is a Duto Function. It runs only as a node of a pipeline.")
		os.Exit(1)
	}
	defer func() {
		if cause := recover(); cause != nil {
			panic(cause)
		}
		panic("runtime.Goexit was called")
	}()
	for _, step := range setup {
		if err := guard(step); err != nil {
			exitIfRetry(err)
			node.notify(failed, 0, "Init: "+err.Error())
			os.Exit(1)
		}
	}
	node.notify(done, 0, "")
	for frame := range node.requests {
		handle(parseRequest(frame), process)
		node.notify(done, 0, "")
	}
}

func handle(r *request, process func(Message) ([]Message, error)) {
	start, patience := time.Now(), batchPatience
	for source := r.first; source < r.first+r.count; source++ {
		m, after, goroutines := r.next(), book.tally(), runtime.NumGoroutine()
		from := origin{source, m.received, len(m.Headers)}
		err := guard(func() error {
			results, err := process(m)
			if err == nil {
				after, err = book.stage(from, results, r.messageWeight)
			}
			return err
		})
		exitIfRetry(err)
		patience -= settle(goroutines, patience)
		if err != nil {
			node.notify(failed, source, err.Error())
		}
		book.commit(after)
		if int(after.weight) >= r.batchWeight || time.Since(start) >= r.duration {
			return
		}
	}
}

// exitIfRetry passes on a request for a retry. The retry gets a new process, which makes its connections again.
func exitIfRetry(err error) {
	if _, asked := err.(retryError); asked {
		node.notify(retry, 0, err.Error())
		os.Exit(0)
	}
}

// settle waits for the goroutines that a message started, so that a crash in one is charged to that message.
// Even one that Process waited for may be crashing: its deferred calls run first. It returns the time it took.
func settle(goroutines int, patience time.Duration) time.Duration {
	if runtime.NumGoroutine() <= goroutines {
		return 0
	}
	start := time.Now()
	for turn := 0; runtime.NumGoroutine() > goroutines && time.Since(start) < patience; turn++ {
		if turn < 100 {
			runtime.Gosched()
		} else {
			time.Sleep(100 * time.Microsecond)
		}
	}
	return time.Since(start)
}

// guard turns a panic into an error. What it returns is safe to print, which the Function's own error may not be.
func guard(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic%s: %v", panicLine(), cause)
		}
	}()
	if err = call(); err == nil {
		return nil
	}
	if errors.As(err, new(retryError)) {
		return retryError{errors.New(err.Error())}
	}
	if text := err.Error(); text != "" {
		return errors.New(text)
	}
	return errors.New("the function returned an error with no text")
}

// panicLine names the innermost line of the Function's own file on the stack.
func panicLine() string {
	callers := make([]uintptr, 128)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for {
		frame, more := frames.Next()
		if frame.File == sourceFile {
			return fmt.Sprintf(" at line %d", frame.Line)
		}
		if !more {
			return ""
		}
	}
}
