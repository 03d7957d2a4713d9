package capture

import (
	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/lang/pytorch"
)

// readTorch reads what torch.distributed knows of the process.
func (t *target) readTorch(mem *memory.Cache) {
	if t.opts.Mode == Unnoticed {
		return
	}
	rank, distributed := pytorch.Rank(t.space, mem)
	if !distributed {
		return
	}
	if t.process.Rank == nil {
		t.process.Rank = &rank
	}
	var err error
	if t.process.Collectives, err = pytorch.Collectives(t.space, mem); err != nil {
		t.gap("flight_recorder", err.Error(), "set TORCH_DISTRIBUTED_DEBUG=DETAIL to have PyTorch compare the ranks' collectives")
	}
}
