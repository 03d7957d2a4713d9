package gpudebug

import (
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

var (
	shmem = []string{"rocshmem", "nvshmem"}
	nccl  = []string{"ncclDevKernel", "ncclKernel", "ncclDevFunc", "ncclFunction", "rcclGenericKernel", "mscclKernel", "Primitives<"}
)

// hints is searched in order. A row applies to a stack in which a name holds
// one of its functions and, if it lists any, one of its libraries.
var hints = [...]struct {
	libraries, functions []string
	hint                 string
}{
	{shmem, []string{"barrier", "sync_all", "team_sync", "sync_algo", "internal_sync"},
		"A SHMEM barrier waits for every PE of its team. Look for a PE that made a different number of calls, or has died."},
	{shmem, []string{"quiet", "fence", "poll_cq"},
		"It waits for its earlier puts to complete. Check that the target PEs are alive and the network between them is up."},
	{shmem, []string{"wait_until"},
		"It waits for a value that another PE must write. Check that the peer issues its put or signal, to this PE and address, and follows it with a quiet."},
	{nccl, []string{"waitPeer", "waitSend", "readLL", "recvReduceSendCopy"},
		"A collective waits for a peer's data, or for room in its buffer. Look for a rank that did not make the same call, or has died."},
	{nccl, nccl,
		"A collective's kernel runs until every rank has taken part. Look for a rank that did not make the same call, or has died."},
	{nil, []string{"__ockl_hostcall", "__ockl_printf"},
		"It waits for the host to serve a device-side printf or malloc. Try the run without them."},
	{nil, []string{"__ockl_grid_sync", "grid_group::sync", "sync_grids"},
		"A grid-wide barrier needs all blocks to be resident and to arrive. Check that the launch is cooperative and that no block returns early."},
	{nil, []string{"__syncthreads", "__work_group_barrier", "__barrier_sync"}, BarrierHint},
}

// BarrierHint is the hint for threads at their block's barrier.
const BarrierHint = "It waits for the rest of its block, so the cause is in another of this kernel's stacks, or in a barrier that not all threads reach."

// Hint explains a device-side stack that stands in a known wait, and is empty for any other.
func Hint(kernel string, frames []report.Frame) string {
	names := []string{kernel}
	for _, f := range frames {
		names = append(names, f.Function)
	}
	for _, row := range &hints {
		for _, name := range names {
			inLibrary := row.libraries == nil || containsAny(name, row.libraries)
			if inLibrary && containsAny(name, row.functions) {
				return row.hint
			}
		}
	}
	return ""
}

func containsAny(name string, words []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
}
