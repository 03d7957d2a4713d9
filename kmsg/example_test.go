package kmsg_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/hangwatch/hangwatch/kmsg"
)

func ExampleRead() {
	saved := strings.NewReader(`
[  71.204] usb 1-1: reset full-speed USB device number 2
[ 310.877] NVRM: Xid (PCI:0000:3b:00): 31, pid=2210, name=stencil, MMU Fault
`)
	kernel, err := kmsg.Read(saved)
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range kernel.Records {
		fmt.Println(r.Class, r.Device, r.Process, r.Blame)
	}
	// Output: xid 0000:3b:00.0 stencil program
}
