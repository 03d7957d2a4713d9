package capture

import (
	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/lang/cpython"
	"github.com/hangwatch/hangwatch/internal/lang/stdio"
)

func unflushed(space *module.Space, mem *memory.Cache, python *cpython.Interpreter) string {
	text := stdio.Unflushed(space, mem)
	if python != nil {
		text = stdio.Tail([]byte(text + python.Unflushed(mem)))
	}
	return text
}

func (t *target) readUnflushed(mem *memory.Cache) {
	t.process.UnflushedOutput = unflushed(t.space, mem, t.python)
}
