package duto

import (
	"encoding/binary"
	"io"
	"os"
	"strings"
	"syscall"
)

const (
	greeting       = "DUTO\x00\x00\x00\x02"
	maxReasonBytes = 2000
)

// The kinds of notice.
const (
	done = iota
	failed
	retry
)

// A channel is the socket to the node.
type channel struct {
	socket   *os.File
	requests chan []byte
}

func openChannel(descriptor int) *channel {
	syscall.CloseOnExec(descriptor)
	c := &channel{os.NewFile(uintptr(descriptor), "node"), make(chan []byte)}
	go c.listen()
	c.send([]byte(greeting))
	return c
}

// listen is always reading, so it sees the node go even while the Function loops.
// It can reuse its buffer because the node sends a request only when the last one is done.
func (c *channel) listen() {
	var length [4]byte
	var frame []byte
	for {
		if _, err := io.ReadFull(c.socket, length[:]); err != nil {
			die()
		}
		size := int(binary.BigEndian.Uint32(length[:]))
		if size > cap(frame) {
			frame = make([]byte, size+size/4)
		}
		if _, err := io.ReadFull(c.socket, frame[:size]); err != nil {
			die()
		}
		c.requests <- frame[:size]
	}
}

func (c *channel) notify(kind, source int, reason string) {
	if len(reason) > maxReasonBytes {
		reason = reason[:maxReasonBytes] + "…"
	}
	frame := appendUint(appendUint([]byte{0, 0, 0, 0, 0x93}, kind), source)
	frame = appendString(frame, strings.ToValidUTF8(reason, "\uFFFD"))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	c.send(frame)
}

func (c *channel) send(data []byte) {
	if _, err := c.socket.Write(data); err != nil {
		die()
	}
}

// die ends this process and those that the Function started.
func die() {
	syscall.Kill(-os.Getpid(), syscall.SIGKILL)
	os.Exit(1)
}
