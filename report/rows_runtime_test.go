package report

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRuntimeFramesAreFoldedIntoTheirEntry(t *testing.T) {
	const std = "/rustc/0123/library/std/src/sync/mpsc.rs"
	hashed, own := Frame{Function: "libcudart_static_4d8b33a106dc", Module: "/app"}, Frame{Function: "solve", Module: "/app", User: true}
	for want, frames := range map[string][]Frame{
		"recv app (+2 frames)":      {{Function: "park", File: std}, {Function: "wait", File: std}, {Function: "recv", File: std, Module: "/app"}, own},
		"cudaFree app (+2 frames)":  {hashed, hashed, {Function: "cudaFree", Module: "/app"}, own},
		"... 2 frames in libcudart": {hashed, hashed, own},
	} {
		drawn := drawRows(rowsOf(located{&Thread{Frames: frames}, &Process{}}))
		if assert.Len(t, drawn, 2, want) {
			assert.Equal(t, want, strings.Join(strings.Fields(drawn[0].text), " "))
		}
	}
}
