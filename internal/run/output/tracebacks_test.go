package output

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestARanksTracebackOutlastsTheTail(t *testing.T) {
	want := []string{
		`[rank1]:   File "train.py", line 38, in train`, `[rank0]:   File "train.py", line 41, in train`,
		"[rank1]: ValueError: no such shard", "[rank0]: RuntimeError: Connection closed by peer",
	}
	text := "[rank1]: Traceback (most recent call last):\n" + want[0] + "\r\n[rank1]:     load()\n" +
		want[1] + "\n[rank2]: step 7\n" + want[2] + "\n" + want[3] + "\n[rank1]: goodbye\n"
	for i := range 100 {
		text += fmt.Sprintf("the launcher's line %d\n", i)
	}
	for _, pieces := range [][]string{{text}, strings.Split(text, "")} {
		var got []string
		for _, line := range scanned(pieces...).Summary().RankTracebacks {
			got = append(got, line.Text)
		}
		assert.Equal(t, want, got)
	}
}

func TestTracebacksAreBounded(t *testing.T) {
	var text []byte
	for i := range 5000 {
		text = fmt.Appendf(text, "[rank0]:   File \"a.py\", line %d, in f\n", i)
	}
	assert.Len(t, flooded(text).Summary().RankTracebacks, tracebackLines)
}
