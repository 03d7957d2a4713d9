package report

import "fmt"

// An entry of a list, such as a thread or a frame, takes hundreds of bytes in
// memory however short its JSON is. hangwatch writes none in fewer than
// bytesPerEntry on average, so this limit refuses no report of its own.
const (
	freeEntries   = 100_000
	bytesPerEntry = 32
)

// plainLists hold numbers or strings, which are small in memory too.
var plainLists = map[string]bool{"tids": true, "ranks": true, "culprits": true, "survivors": true, "argv": true, "command": true, "kernel_stack": true}

// checkEntries refuses JSON whose decoding would need memory out of proportion to its size.
func checkEntries(data []byte) error {
	limit := freeEntries + len(data)/bytesPerEntry
	if len(data) > 2*freeEntries && countEntries(data) > limit {
		return fmt.Errorf("the report is damaged: it lists more than the limit of %d threads, frames and other entries for a file of its size", limit)
	}
	return nil
}

// countEntries counts the commas of all lists but plainLists. Mistakes are left to the decoder.
func countEntries(data []byte) (entries int) {
	var lastString []byte
	counted := []bool{false} // for each open list or object
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			start := i + 1
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
			lastString = data[start:min(i, len(data))]
		case '[', '{':
			counted = append(counted, data[i] == '[' && !plainLists[string(lastString)])
		case ']', '}':
			counted = counted[:max(len(counted)-1, 1)]
		case ',':
			if counted[len(counted)-1] {
				entries++
			}
		}
	}
	return entries
}
