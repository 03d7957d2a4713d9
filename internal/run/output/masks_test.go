package output

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMasks(t *testing.T) {
	const text = "hello\n  ::add-mask::two words\r\n::add-mask::\n[0] ::add-mask::one%0Atwo%25\n::add-mask::two words\n::add-mask::unfinished"
	want := []string{"one", "one%0Atwo%25", "two words", "two%", "unfinished"}
	assert.Equal(t, want, scanned(text).Masks())
	assert.Equal(t, want, scanned(strings.Split(text, "")...).Masks())
}

func TestMasksAreBounded(t *testing.T) {
	var text []byte
	for i := range 50_000 {
		text = fmt.Appendf(text, "::add-mask::secret-%d\n", i)
	}
	masks := flooded(text).Masks()
	assert.Contains(t, masks, "secret-0")
	assert.Less(t, len(masks), maxMaskBytes/maskUpkeep)
}
