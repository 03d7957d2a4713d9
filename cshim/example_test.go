//go:build linux

package cshim_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/hangwatch/hangwatch/cshim"
)

func ExampleInspect() {
	rep, err := cshim.Inspect(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	// rep.Text() shows each thread's C and Go frames.
	fmt.Println(rep.Outcome, rep.PID == os.Getpid())
	// Output: snapshot true
}
