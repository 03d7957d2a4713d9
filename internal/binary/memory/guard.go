package memory

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// Guard runs read, which may touch mapped files. Where such a file has been
// truncated since it was mapped, the result is an error instead of SIGBUS. So
// is a panic in a decoder: a damaged file must not cost the report.
func Guard(read func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = errors.New("a file was cut short while it was being read")
		default:
			err = fmt.Errorf("malformed data: %v", cause)
		}
	}()
	read()
	return nil
}
