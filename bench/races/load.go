// Command load posts the lines of a file to a URL, and prints when it began and ended, in seconds since 1970.
// It fails on any answer but 2xx. It is written in Go to leave the CPU to the server.
package main

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A signed run sends one request in repeatEvery again, repeatLag requests later.
const repeatEvery, repeatLag = 100, 1000

var run = time.Now().UnixNano()

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func requests(target *url.URL, lines [][]byte, each int, secret string) (all [][]byte) {
	const form = "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: %s\r\nUser-Agent: duto-bench\r\n%sContent-Length: %d\r\n\r\n%s"
	kind := "application/json"
	if each > 1 {
		kind = "application/x-ndjson"
	}
	for start := 0; start < len(lines); start += each {
		body := bytes.Join(lines[start:min(start+each, len(lines))], []byte("\n"))
		signed := ""
		if secret != "" {
			mac := hmac.New(sha256.New, []byte(secret))
			mac.Write(body)
			signature := base64.StdEncoding.EncodeToString(mac.Sum(nil))
			signed = fmt.Sprintf("X-Shopify-Hmac-SHA256: %s\r\nX-Shopify-Webhook-Id: %d-%d\r\n", signature, run, start)
		}
		all = append(all, fmt.Appendf(nil, form, target.RequestURI(), target.Host, kind, signed, len(body), body))
		if secret != "" && start%repeatEvery == 0 {
			all = append(all, all[max(0, len(all)-repeatLag)])
		}
	}
	return all
}

func main() {
	connections := flag.Int("connections", 64, "")
	each := flag.Int("lines", 1, "in each request")
	interval := flag.Duration("interval", 0, "request n is due n of these after the beginning")
	secret := flag.String("secret", "", "signs each request as Shopify does, and repeats some")
	flag.Parse()
	target := must(url.Parse(flag.Arg(0)))
	all := requests(target, bytes.Split(bytes.TrimSpace(must(os.ReadFile(flag.Arg(1)))), []byte("\n")), *each, *secret)
	var taken atomic.Int64
	var senders sync.WaitGroup
	began := time.Now()
	for i := 0; i < *connections; i++ {
		senders.Add(1)
		go func() {
			defer senders.Done()
			connection := must(net.Dial("tcp", target.Host))
			replies := bufio.NewReader(connection)
			for n := taken.Add(1) - 1; n < int64(len(all)); n = taken.Add(1) - 1 {
				time.Sleep(time.Until(began.Add(time.Duration(n) * *interval)))
				must(connection.Write(all[n]))
				reply := must(http.ReadResponse(replies, nil))
				if body := must(io.ReadAll(reply.Body)); reply.StatusCode/100 != 2 {
					log.Fatalf("%s: %s", reply.Status, body)
				}
			}
		}()
	}
	senders.Wait()
	fmt.Printf("%f %f\n", float64(began.UnixMicro())/1e6, float64(time.Now().UnixMicro())/1e6)
}
